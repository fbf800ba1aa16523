import Lean

/-!
`lean --run Export.lean (statement | proof) FILE.olean NAME` prints the declaration NAME, after all
those of its file that it rests on, as the lines that Check.lean reads.

A compiled file is an image of memory, so the checker must never open one that a proof could write.
-/

open Lean

structure Progress where
  terms : Std.HashMap Expr Nat := {}
  count : Nat := 0
  seen : NameSet := {}

abbrev ExportM := ReaderT (Std.HashMap Name ConstantInfo) (StateRefT Progress IO)

def list (items : List Json) : Json := .arr items.toArray

def parts : Name → List Json
  | .anonymous => []
  | .str above text => parts above ++ [toJson text]
  | .num above number => parts above ++ [toJson number]

def name (given : Name) : Json := list (parts given)

def level : Level → Json
  | .succ u => list ["succ", level u]
  | .max u v => list ["max", level u, level v]
  | .imax u v => list ["imax", level u, level v]
  | .param given => list ["param", name given]
  | _ => list ["zero"]

def emit (line : List Json) : IO Unit := IO.println (list line).compress

mutual

/-- Prints each distinct term once, and gives its number. -/
partial def term (e : Expr) : ExportM Json := do
  if let .mdata _ inner := e then return ← term inner
  if let some number := (← get).terms[e]? then return toJson number
  let line : List Json ← match e with
    | .bvar index => pure ["bvar", toJson index]
    | .sort u => pure ["sort", level u]
    | .const used us => do declaration used; pure ["const", name used, list (us.map level)]
    | .app f x => do pure ["app", ← term f, ← term x]
    | .lam _ type body _ => do pure ["lam", ← term type, ← term body]
    | .forallE _ type body _ => do pure ["pi", ← term type, ← term body]
    | .letE _ type value body _ => do pure ["let", ← term type, ← term value, ← term body]
    | .lit (.natVal number) => pure ["nat", toJson number]
    | .lit (.strVal text) => pure ["str", toJson text]
    | .proj type index value => do pure ["proj", name type, toJson index, ← term value]
    | _ => throw (IO.userError "A term has a hole in it.")
  emit line
  modifyGet fun s =>
    (toJson s.count, { s with terms := s.terms.insert e s.count, count := s.count + 1 })

partial def declaration (wanted : Name) : ExportM Unit := do
  let own ← read
  let some info := own[wanted]? | return
  if (← get).seen.contains wanted then return
  modify fun s => { s with seen := s.seen.insert wanted }
  let emitAs (kind : Json) (value : Option Expr) (more : List Json := []) : ExportM Unit := do
    let head := [kind, name wanted, list (info.levelParams.map name), ← term info.type]
    emit (head ++ (← value.toList.mapM term) ++ more)
  match info with
  | .axiomInfo _ => emitAs "axiom" none
  | .thmInfo it => emitAs "theorem" it.value
  | .opaqueInfo it => emitAs "opaque" it.value
  | .defnInfo it =>
    let hints : Json := match it.hints with
      | .regular height => toJson height.toNat
      | .abbrev => "abbrev"
      | .opaque => "opaque"
    emitAs "def" it.value [hints]
  | .ctorInfo it => declaration it.induct
  | .recInfo it => it.all.forM declaration
  | .quotInfo _ => pure ()
  | .inductInfo it =>
    modify fun s => { s with seen := it.all.foldl (·.insert ·) s.seen }
    let typed (each : Name) := do pure [name each, ← term own[each]!.type]
    let types ← it.all.mapM fun each => do
      let constructors ← own[each]!.inductiveVal!.ctors.mapM typed
      pure (list ((← typed each) ++ [list (constructors.map list)]))
    emit ["inductive", list (it.levelParams.map name), toJson it.numParams, list types]

end

def valueOf : ConstantInfo → Option Expr
  | .thmInfo it => it.value
  | info => info.value?

/-- Lean names a `match`, or a proof inside a term, after the first declaration that has it. So a
lemma before the theorem would rename parts of its statement, unless they are written out. -/
partial def writtenOut (own : Std.HashMap Name ConstantInfo) (e : Expr) : Expr :=
  e.replace fun part => do
    let .const used@(.str _ last) us := part | none
    guard (["_", "match_", "proof_"].any (last.startsWith ·))
    let info ← own[used]?
    return writtenOut own ((← valueOf info).instantiateLevelParams info.levelParams us)

def restated (own : Std.HashMap Name ConstantInfo) : ConstantInfo → ConstantInfo
  | .thmInfo it => .thmInfo { it with type := writtenOut own it.type }
  | .defnInfo it => .defnInfo { it with type := writtenOut own it.type }
  | info => info

def statement (file : ModuleData) (named : Array ConstantInfo) : ExportM Unit := do
  let usesSorry (e : Expr) := e.getUsedConstants.contains ``sorryAx
  let unproved := file.constants.filter fun info => (valueOf info).any usesSorry
  let #[goal] := named.filter fun info => unproved.any (·.name == info.name)
    | throw (IO.userError "The statement does not declare exactly one goal of that name.")
  for each in file.imports do emit ["import", name each.module]
  for info in file.constants do
    if info matches .axiomInfo _ then declaration info.name
  emit ["goal", name goal.name, list (goal.levelParams.map name), ← term goal.type]
  let seen := (← get).seen
  if usesSorry goal.type || unproved.any (seen.contains ·.name) then
    throw (IO.userError "The statement itself rests on a `sorry`, so no proof could count.")

def main (arguments : List String) : IO Unit := do
  let [kind, path, wanted] := arguments | throw (IO.userError "Expected three arguments.")
  let (file, _) ← readModuleData path
  let own := file.constants.foldl (fun own info => own.insert info.name info) {}
  let named := (file.constants.filter (wanted.toName.isSuffixOf ·.name)).map (restated own)
  let own := named.foldl (fun own info => own.insert info.name info) own
  let work := if kind == "statement" then statement file named else named.forM (declaration ·.name)
  (work.run own).run' {}
