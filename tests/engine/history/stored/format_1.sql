-- The history table as release 0.1.0 made and filled it. Never edit this: users have such tables.
create table _incremental_runs (
    id bigint generated always as identity primary key,
    format_version smallint not null,
    attempt uuid not null unique,
    target text not null,
    status text not null,
    finished_at timestamptz not null default clock_timestamp(),
    materialized text not null,
    strategy text,
    mode text,
    reason text,
    rows_read bigint,
    rows_inserted bigint,
    rows_updated bigint,
    rows_deleted bigint,
    rows_unchanged bigint,
    checkpoint_before text,
    checkpoint_after text,
    schema_changes jsonb,
    warnings jsonb,
    duration double precision,
    timings json,
    compiled_sql text,
    error text,
    dag_id text,
    run_id text,
    task_id text,
    map_index integer,
    try_number integer,
    run_key text,
    rebuild_key text,
    applied_once boolean not null,
    resume jsonb,
    hook_objects jsonb not null
);
create index on _incremental_runs (target, status, id);
create index on _incremental_runs (target, finished_at) where not applied_once and rebuild_key is null;
create index on _incremental_runs (target, run_key) where applied_once;
create index on _incremental_runs (target, rebuild_key) where rebuild_key is not null;
comment on table _incremental_runs is 'Run history and resume points of airflow-incremental.';

insert into _incremental_runs overriding system value
select * from json_populate_recordset(null::_incremental_runs, '[
{"id": 1, "format_version": 1, "attempt": "1135afba-7d35-45cf-9066-85e94d9717eb", "target": "t", "status": "success", "finished_at": "2027-01-02T11:28:39.554618+00:00", "materialized": "incremental", "strategy": "merge", "mode": "create", "reason": "the target does not exist yet", "rows_read": 5, "rows_inserted": 5, "rows_updated": 0, "rows_deleted": 0, "rows_unchanged": 0, "checkpoint_before": null, "checkpoint_after": "5", "schema_changes": [], "warnings": [], "duration": 0.969, "timings": {"wait for other runs": 0.0005, "plan": 0.0044, "checkpoint": 0.0041, "read": 0.0005, "index": 0.0011, "check rows": 0.0004, "analyze": 0.0004, "post_hook": 0.0019}, "compiled_sql": "select * from src", "error": null, "dag_id": null, "run_id": null, "task_id": null, "map_index": null, "try_number": null, "run_key": null, "rebuild_key": null, "applied_once": false, "resume": {"point": "5", "column": "v", "pending": [], "storage": 16409, "ordering": "numeric", "fingerprint": "71109ee36311ba6f9243cfa1f3d76511014b59a35122b01c3c6faa9c2882cce3", "always_loaded": ["id", "v"]}, "hook_objects": {"6c0ca9f7da0996a3": ["index by_hook"]}},
{"id": 2, "format_version": 1, "attempt": "37063fa1-af1c-434f-99f6-e6807d62d0bd", "target": "t", "status": "failed", "finished_at": "2027-01-02T11:28:39.592766+00:00", "materialized": "incremental", "strategy": "merge", "mode": "incremental", "reason": "the target has rows", "rows_read": null, "rows_inserted": null, "rows_updated": null, "rows_deleted": null, "rows_unchanged": null, "checkpoint_before": null, "checkpoint_after": null, "schema_changes": null, "warnings": [], "duration": 0.0261, "timings": {"wait for other runs": 0.0009, "plan": 0.0051, "read": 0.0004}, "compiled_sql": "select 1/0 as id, 1 as v", "error": "failed at the step ''read'': Postgres refused a value (data exception, SQLSTATE 22012).\nFix the query or the data, then run the model again.", "dag_id": null, "run_id": null, "task_id": null, "map_index": null, "try_number": null, "run_key": null, "rebuild_key": null, "applied_once": false, "resume": null, "hook_objects": {}}
]');
alter table _incremental_runs alter id restart with 3;
