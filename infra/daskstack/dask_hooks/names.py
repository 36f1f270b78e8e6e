"""The private names of Dask's that this folder uses. A node checks them as it starts."""

import inspect
import pkgutil
from collections.abc import Iterator
from importlib import metadata
from types import CodeType

from daskstack.errors import DaskStackError

# By owner. `name(a,b)` must take those arguments, and `'text'` must appear in the owner's code.
USED = {
    "distributed:Scheduler": """
        _active_graph_updates _generate_taskstates(dsk) _task_to_msg(ts) client_send(client,msg)
        update_graph(client,expr_ser,keys,actors) 'update-graph'
        _reschedule(key,worker,stimulus_id)
        add_keys(worker,keys) check_worker_ttl() client_comms clients coerce_address(addr)
        handle_worker_status_change(status,worker,stimulus_id) http_application http_server queued
        remove_worker(address,expected,stimulus_id) restart_workers(workers,stimulus_id) running
        start_http_server(routes,dashboard_address,default_port,ssl_options) stream_handlers
        task_prefixes tasks total_memory transition_counter unrunnable valid_workers(ts)
        handle_task_erred(key,stimulus_id) plugins worker_plugins worker_send(worker,msg)
        extensions nanny_plugins restart(timeout,stimulus_id) task_metadata
        'check-worker-ttl-' 'register-client' 'register-worker' 'worker-status-change'""",
    "distributed.scheduler:WorkerState": """
        executing extra has_what last_seen long_running memory memory_limit metrics nanny nbytes
        nthreads processing resources status""",
    "distributed.scheduler:TaskState": """
        actor annotations dependencies get_nbytes() prefix priority resource_restrictions run_spec
        loose_restrictions processing_on retries run_id type waiters waiting_on who_has
        worker_restrictions""",
    "distributed.scheduler:TaskPrefix": """
        all_durations duration_average state_counts states""",
    "distributed.shuffle._scheduler_plugin:ShuffleSchedulerPlugin": "active_shuffles",
    "distributed.shuffle._core:SchedulerShuffleState": "participating_workers",
    "distributed.scheduler:ClientState": "wants_what",
    "distributed.scheduler": "error_message(e) heartbeat_interval(n)",
    "distributed:Worker": """
        batched_send(msg) connection_args data get_startup_information() memory_manager monitor
        execute(key,stimulus_id) handle_stimulus state stream_handlers update_data(data)""",
    "distributed.worker": "WORKER_ANY_RUNNING error_message(e)",
    "distributed.protocol.core": "pickle",
    "dask.tokenize:": "hash_buffer_hex(buf) pickle",
    "dask._task_spec": "Task(key,func)",
    "distributed:Future": "__dask_tokenize__()",
    "distributed.spill:SpillBuffer": "_slow_uncached evict() fast n slow spilled_total",
    "distributed.spill:Slow": "d max_weight total_weight weight_by_key",
    "distributed:Nanny": "_on_worker_exit(exitcode) kill(timeout,reason) memory_manager process",
    "distributed.nanny:WorkerProcess": "worker_kwargs",
    "distributed.core": "get_traceback()",
    "distributed.process": "get_mp_context()",
    "distributed.worker_memory:NannyMemoryManager": "_last_terminated_pid memory_limit",
    "distributed.worker_memory:WorkerMemoryManager": """
        memory_limit memory_pause_fraction memory_target_fraction""",
    "distributed.process:AsyncProcess": "kill() terminate()",
    "distributed.protocol.serialize": """
        merge_and_deserialize(header,frames) serialize_bytelist(x)
        serialize_and_split(x,on_error)""",
    "distributed:Client": """
        _close(fast) _gather() _handle_report_task _instances _reconnect() _send_to_scheduler(msg)
        _set_config _start() _update_scheduler_info() 'client-restart-' 'expr_ser'""",
    "distributed.event:EventExtension": "_events",
    "distributed.comm.tcp:TLSConnector": "connect(address,deserialize)",
    "distributed.deploy.cluster:Cluster": """
        _close() _loop_runner _scaling_status() _start() _watch_worker_status_task""",
}


def require_all() -> None:
    if lacking := [f"{owner}.{use}" for owner in USED for use in _lacking(owner)]:
        raise DaskStackError(
            f"distributed {metadata.version('distributed')} lacks {', '.join(lacking)}, "
            "which daskstack relies on. Upgrade daskstack, or install an earlier Dask."
        )


def _lacking(address: str) -> Iterator[str]:
    try:
        owner = pkgutil.resolve_name(address)
    except (ImportError, AttributeError):
        owner = object
    known = known_to(owner)
    for use in USED[address].split():
        name, is_called, arguments = use.removesuffix(")").partition("(")
        if is_called and callable(called := getattr(owner, name, None)):
            if not set(filter(None, arguments.split(","))) <= {
                *inspect.signature(called).parameters
            }:
                yield use
        elif is_called or name not in known:
            yield use


def known_to(owner: object) -> set[str]:
    """Return the names that a class or a module has, and the quoted texts in its methods."""
    known = set(dir(owner))
    # An instance's attributes appear only in the code that sets them, or as annotations.
    for base in getattr(owner, "__mro__", ()):
        known.update(inspect.get_annotations(base))
        for function in filter(inspect.isfunction, vars(base).values()):
            known.update(_words(inspect.unwrap(function).__code__))
    return known


def _words(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        yield from map(repr, constant if isinstance(constant, tuple) else [constant])
