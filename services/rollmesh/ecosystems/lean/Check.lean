import Lean

/-!
`lean --run Check.lean STATEMENT < PROOF` says whether the proof proves the statement. Both are as
Export.lean prints them, and the proof is untrusted. Here it is only data: no parser, elaborator or
compiler sees it, and each of its declarations goes through the kernel.

It prints `ready` before it reads the proof, and then `proved`, or else why not.
-/

open Lean

/-- Some kernels keep these numbers in too few bits. -/
def maxIndex := 1 <<< 19

def standardAxioms := [``propext, ``Classical.choice, ``Quot.sound]

structure Parsed where
  terms : Array Expr := #[]
  imports : Array Import := #[]
  declarations : Array Declaration := #[]
  goal : Option ConstantVal := none

def refuse (reason : String) : IO α := throw (IO.userError reason)

def malformed : Except String α := throw "The export is malformed."

def each (json : Json) (read : Json → Except String α) : Except String (List α) := do
  (← json.getArr?).toList.mapM read

def name (json : Json) : Except String Name := do
  (← json.getArr?).foldlM (init := .anonymous) fun
    | above, .str text => pure (.str above text)
    | above, number => .num above <$> number.getNat?

def index (json : Json) : Except String Nat := do
  let number ← json.getNat?
  if number < maxIndex then pure number else malformed

partial def level (json : Json) : Except String Level := do
  let part := json.getArrVal?
  match ← (← part 0).getStr? with
  | "zero" => return .zero
  | "succ" => return .succ (← level (← part 1))
  | "max" => return .max (← level (← part 1)) (← level (← part 2))
  | "imax" => return .imax (← level (← part 1)) (← level (← part 2))
  | "param" => return .param (← name (← part 1))
  | _ => malformed

def hints : Json → ReducibilityHints
  | .str "abbrev" => .abbrev
  | .num height => .regular height.mantissa.toNat.toUInt32
  | _ => .opaque

/-- There is no way to spell an unsafe declaration, a free variable or a recursor. -/
def readLine (terms : Array Expr) (json : Json) : Except String (Parsed → Parsed) := do
  let part := json.getArrVal?
  let termOf (json : Json) : Except String Expr := do
    let some e := terms[← json.getNat?]? | malformed
    return e
  let term (position : Nat) := part position >>= termOf
  let head : Unit → Except String ConstantVal := fun _ => do
    return ⟨← name (← part 1), ← each (← part 2) name, ← term 3⟩
  let addTerm (e : Expr) (s : Parsed) := { s with terms := s.terms.push e }
  let add (it : Declaration) (s : Parsed) := { s with declarations := s.declarations.push it }
  match ← (← part 0).getStr? with
  | "app" => return addTerm (.app (← term 1) (← term 2))
  | "bvar" => return addTerm (.bvar (← index (← part 1)))
  | "sort" => return addTerm (.sort (← level (← part 1)))
  | "const" => return addTerm (.const (← name (← part 1)) (← each (← part 2) level))
  | "lam" => return addTerm (.lam `x (← term 1) (← term 2) .default)
  | "pi" => return addTerm (.forallE `x (← term 1) (← term 2) .default)
  | "let" => return addTerm (.letE `x (← term 1) (← term 2) (← term 3) false)
  | "nat" => return addTerm (.lit (.natVal (← (← part 1).getNat?)))
  | "str" => return addTerm (.lit (.strVal (← (← part 1).getStr?)))
  | "proj" => return addTerm (.proj (← name (← part 1)) (← index (← part 2)) (← term 3))
  | "axiom" => return add (.axiomDecl { (← head ()) with isUnsafe := false })
  | "theorem" => return add (.thmDecl { (← head ()) with value := ← term 4 })
  | "opaque" => return add (.opaqueDecl { (← head ()) with value := ← term 4, isUnsafe := false })
  | "def" =>
    let (value, hints) := (← term 4, hints (← part 5))
    return add (.defnDecl { (← head ()) with value, hints, safety := .safe })
  | "inductive" =>
    let constructor (it : Json) : Except String Constructor := do
      return ⟨← name (← it.getArrVal? 0), ← termOf (← it.getArrVal? 1)⟩
    let types ← each (← part 3) fun it => do
      let ⟨name, type⟩ ← constructor it
      return { name, type, ctors := ← each (← it.getArrVal? 2) constructor }
    return add (.inductDecl (← each (← part 1) name) (← index (← part 2)) types false)
  | "import" =>
    let module ← name (← part 1)
    return fun s => { s with imports := s.imports.push { module } }
  | "goal" =>
    let goal ← head ()
    return fun s => { s with goal }
  | _ => malformed

partial def parse (stream : IO.FS.Stream) (parsed : Parsed := {}) : IO Parsed := do
  let line ← stream.getLine
  if line.isEmpty then return parsed
  parse stream ((← IO.ofExcept (Json.parse line >>= readLine parsed.terms)) parsed)

def nameOf : Declaration → Name
  | .axiomDecl it | .thmDecl it | .opaqueDecl it | .defnDecl it => it.name
  | .inductDecl _ _ (it :: _) _ => it.name
  | _ => .anonymous

def usedBy : ConstantInfo → Array Name
  | .thmInfo it | .opaqueInfo it | .defnInfo it =>
    it.type.getUsedConstants ++ it.value.getUsedConstants
  | .inductInfo it => it.type.getUsedConstants ++ it.ctors
  | info => info.type.getUsedConstants

/-- Follows the terms' constants through the imports, whose authors may have used `sorry` too. -/
def checkImported (imported : Kernel.Environment) (terms : Array Expr) : IO Unit := do
  let mut waiting := terms.filterMap (·.constName?)
  let mut seen : Std.HashSet Name := {}
  while let some next := waiting.back? do
    waiting := waiting.pop
    if seen.contains next then continue
    seen := seen.insert next
    let some info := imported.find? next | continue
    if info matches .axiomInfo _ && !standardAxioms.contains next then
      refuse s!"It depends on {if next == ``sorryAx then "`sorry`" else s!"the axiom {next}"}."
    waiting := waiting ++ usedBy info

def accept (env : Kernel.Environment) (it : Declaration) : IO Kernel.Environment := do
  -- The call has a second limit in later versions of Lean. For each, 0 means none.
  let added : Except Kernel.Exception Kernel.Environment := by
    first | exact env.addDeclCore 0 0 it none | exact env.addDeclCore 0 it none
  match added with
  | .ok env => return env
  | .error (.unknownConstant _ missing) => refuse s!"{missing} is not in the statement's imports."
  | .error _ => refuse s!"The kernel rejects {nameOf it}."

def checkProof (imported env : Kernel.Environment) (goal : ConstantVal) (statement proof : Parsed) :
    IO Unit := do
  let claim := proof.declarations.findSome? fun
    | .thmDecl it | .defnDecl it => if it.name == goal.name then some it.toConstantVal else none
    | _ => none
  let some claim := claim | refuse s!"It does not prove {goal.name}."
  unless claim.type == goal.type && claim.levelParams == goal.levelParams do
    refuse s!"It changes the statement of {goal.name}."
  checkImported imported proof.terms
  let given := Std.HashMap.ofList (statement.declarations.toList.map fun it => (nameOf it, it))
  let mut env := env
  for it in proof.declarations do
    if let some original := given[nameOf it]? then
      -- Any proof of a theorem is as good as the original, which is the one that is kept.
      let isSame := match it, original with
        | .thmDecl it, .thmDecl original => it.type == original.type
        | _, _ => it == original
      unless isSame do refuse s!"It changes {nameOf it}, which the statement gives."
    else if it matches .axiomDecl _ then
      refuse s!"It depends on the axiom {nameOf it}."
    else
      env ← accept env it

def main (arguments : List String) : IO Unit := do
  let statement ← parse (.ofHandle (← IO.FS.Handle.mk arguments.head! .read))
  initSearchPath (← findSysroot)
  let imported := (← importModules statement.imports {}).toKernelEnv
  checkImported imported statement.terms
  let env ← statement.declarations.foldlM accept imported
  let some goal := statement.goal | refuse "There is no goal."
  -- If the kernel cannot take the statement, that is no proof's fault.
  discard (accept env (.axiomDecl { goal with isUnsafe := false }))
  IO.println "ready"
  (← IO.getStdout).flush
  try
    checkProof imported env goal statement (← parse (← IO.getStdin))
    IO.println "proved"
  catch error =>
    IO.println s!"refused: {error}"
