from tests.harness.batch import BATCH
from tests.harness.clouds import CLOUDS, Simulated
from tests.harness.targets import Docker, Local

TARGETS = {target.name: target for target in (Local(), Docker(), *map(Simulated, CLOUDS), *BATCH)}
