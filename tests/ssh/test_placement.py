"""Which host runs which worker, and what is read from a host. Nothing here needs one."""

import random
import shlex
from collections import Counter

import pytest

from daskstack import ConfigError
from daskstack.model import labels
from daskstack.model.cluster import Keys
from daskstack.model.machines import Group, Machine, State
from daskstack.settings import schema
from daskstack.system.names import new_worker_name
from daskstack.targets.common.remote import probe
from daskstack.targets.common.remote.connection import Host
from daskstack.targets.ssh.placement import Fleet, HostPool, Note


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An `ssh` that runs its command on this machine, after a banner with no line break."""
    (ssh := tmp_path / "ssh").write_text(
        '#!/bin/sh\n[ "$1" != -G ] || exec echo controlpath none\n'
        'printf Welcome; for last; do :; done; exec sh -c "$last"\n'
    )
    ssh.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:/usr/bin:/bin")
    return Host("here")


def test_any_text_in_a_script_arrives_as_it_is(here):
    chance = random.Random(0)
    for _ in range(20):
        text = "".join(chance.choices(["\\", "\n", "'", '"', "$(x)", "!", "%s", "\\c", "é"], k=12))
        script = f"printf %s {shlex.quote(text)}; cat"
        assert here.run(script, [text.encode()]) == text * 2


@pytest.mark.parametrize("said", ["glibc 2.12", "musl libc (x86_64)"])
def test_a_c_library_that_no_wheel_fits_is_named(here, tmp_path, said):
    (tmp_path / "getconf").write_text(f"#!/bin/sh\necho '{said}'\n")
    (tmp_path / "getconf").chmod(0o755)
    with pytest.raises(ConfigError, match="The C library of here is"):
        probe.probe(here, None)


def test_every_entry_of_hosts_is_one_worker_by_default():
    spec = schema.validate({"target": "ssh", "hosts": "a, b", "pools": {"gpu": {"hosts": ["c"]}}})
    assert [(its.n_workers, its.ceiling) for its in spec.by_pool.values()] == [
        ((2, 2), 2),
        ((1, 1), 1),
    ]
    with pytest.raises(ConfigError, match="3 workers are asked for, but hosts has 2"):
        schema.validate({"target": "ssh", "hosts": ["a", "b"], "n_workers": 3})


def test_a_long_lived_cluster_gives_no_name_twice():
    assert len({new_worker_name(Group()) for _ in range(30_000)}) == 30_000


@pytest.mark.parametrize("seed", range(30))
def test_no_host_keeps_more_workers_than_entries_and_a_silent_one_gets_none(seed):
    chance, hosts = random.Random(seed), ["a", "a", "b", "c"]
    template = schema.validate({"target": "ssh", "hosts": hosts}).template(
        "worker", Keys("", "", "")
    )
    running, leaving = {host: set() for host in hosts}, set()
    fleet = Fleet({"default": template}, {}, lambda: leaving)
    pool, generations = HostPool(fleet, Group()), {"default": labels.generation(template)}
    for _ in range(60):
        silent, before = chance.choice([None, *hosts]), dict(fleet.starting)
        listed = {h: [Machine(n, n, "worker", State.RUNNING) for n in running[h]] for h in hosts}
        fleet.hear({h: (Note(listed[h], generations), 99 * (h == silent)) for h in hosts})
        machines = pool.listing().machines
        release = [m for m in machines if m.name in leaving and chance.random() < 0.5]
        leaving.update(m.name for m in machines if m.id and chance.random() < 0.2)
        old = sum(m.name in leaving for m in machines if m not in release)
        pool.resize(size := old + chance.randrange(5), release)
        assert silent not in {host for name, host in fleet.starting.items() if name not in before}
        staying = Counter(host for host, m in fleet.machines() if m.name not in leaving)
        assert staying <= Counter(hosts)
        assert len(pool.listing().machines) >= size
        for host in set(hosts) - {silent}:
            orders = fleet.orders(host)
            running[host] = running[host].union(orders.start).difference(orders.stop)
