// Two training steps, on the vLLM server at MODEL_URL.

import { Client, type pb } from "rollmesh";

const run = await new Client().createRun({
  taskset: { id: "arithmetic", settingsJson: JSON.stringify({ digits: 2 }) },
  model: { engine: "vllm", endpoints: [process.env.MODEL_URL ?? ""] },
});

let seq = 0n;
for (let step = 0n; step < 2n; step++) {
  const tasks: pb.Task[] = [];
  for await (const task of run.tasks({ offset: 4n * step, limit: 4n })) tasks.push(task);
  await run.submit(tasks.map((task, n) => ({ id: `step-${step}/${n}`, task, size: 8 })));

  const samples: pb.Sample[] = [];
  for await (const group of run.groups({ after: seq, untilIdle: true })) {
    samples.push(...group.samples);
    seq = group.seq;
  }
  console.log(`step ${step}: ${samples.length} samples`); // Train, and load the new weights.
  await run.update({ policyVersion: step + 1n });
}
