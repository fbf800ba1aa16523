"""Every message of the contract in one namespace: `from rollmesh import v1 as pb`.

The modules beside this one are generated from `protos/` by `make protos`.
"""

from rollmesh.v1.coordinator_pb2 import *
from rollmesh.v1.event_pb2 import *
from rollmesh.v1.harness_pb2 import *
from rollmesh.v1.job_pb2 import *
from rollmesh.v1.policy_pb2 import *
from rollmesh.v1.run_pb2 import *
from rollmesh.v1.runtime_pb2 import *
from rollmesh.v1.scoring_pb2 import *
from rollmesh.v1.task_pb2 import *
from rollmesh.v1.taskset_pb2 import *
from rollmesh.v1.trace_pb2 import *
