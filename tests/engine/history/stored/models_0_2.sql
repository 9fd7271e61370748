-- The tables and the history that release 0.2.0 wrote for models.py, as pg_dump gave them. Never edit this.
CREATE TABLE public._incremental_runs (
    id bigint NOT NULL,
    format_version smallint NOT NULL,
    attempt uuid NOT NULL,
    target text NOT NULL,
    status text NOT NULL,
    finished_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    materialized text NOT NULL,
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
    applied_once boolean NOT NULL,
    resume jsonb,
    hook_objects jsonb NOT NULL
);
COMMENT ON TABLE public._incremental_runs IS 'Run history and resume points of airflow-incremental.';
ALTER TABLE public._incremental_runs ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public._incremental_runs_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.appended (
    id integer,
    part integer,
    at timestamp without time zone,
    gone boolean
);
CREATE TABLE public.batched (
    id integer,
    part integer,
    at timestamp without time zone,
    gone boolean
);
CREATE TABLE public.constant_bounds (
    id integer,
    part integer,
    at timestamp without time zone,
    gone boolean,
    n integer,
    day text
);
CREATE TABLE public.dated (
    accent text,
    id integer,
    part integer,
    at timestamp without time zone,
    gone boolean,
    day text
);
CREATE TABLE public.dated_in_cte (
    id integer,
    part integer,
    at timestamp without time zone,
    gone boolean
);
CREATE TABLE public.dated_join (
    id integer,
    part integer,
    at timestamp without time zone,
    gone boolean
);
CREATE TABLE public.merged (
    id integer,
    part integer,
    at timestamp without time zone,
    gone boolean
);
CREATE TABLE public.replaced (
    id integer,
    part integer,
    at timestamp without time zone,
    gone boolean,
    _deleted_at timestamp with time zone
);
CREATE TABLE public.self_filtered (
    id integer,
    part integer,
    at timestamp without time zone,
    gone boolean
);
CREATE TABLE public.snapshot (
    id integer,
    part integer,
    at timestamp without time zone,
    gone boolean,
    dbt_scd_id text,
    dbt_updated_at timestamp without time zone,
    dbt_valid_from timestamp without time zone,
    dbt_valid_to timestamp without time zone
);
INSERT INTO public._incremental_runs OVERRIDING SYSTEM VALUE VALUES
	(1, 1, '351eff21-c8d6-45b0-8f6a-099d8c2d99d3', 'merged', 'success', '2027-01-02 17:07:13.695797+00', 'incremental', 'merge', 'create', 'the target does not exist yet', 5, 5, 0, 0, 0, NULL, '2020-01-06T00:00:00', '[]', '[]', 0.7589, '{"wait for other runs": 0.0006, "plan": 0.0115, "checkpoint": 0.0079, "read": 0.0008, "index": 0.0016, "check rows": 0.0012, "analyze": 0.0005, "post_hook": 0.0031}', 'select * from src', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, false, '{"point": "2020-01-06 00:00:00", "column": "at", "pending": [], "storage": 16418, "ordering": "timestamp without time zone", "fingerprint": "754d5eb7c6c6b06bec81f10dbb0bcfd86afeb234b0dc25d457f9214b7d982518", "always_loaded": ["id", "part", "at", "gone"]}', '{"822ae07d4783158b": []}'),
	(2, 1, 'c6b848a8-8a7a-46f5-b99e-951d65c8e3e6', 'appended', 'success', '2027-01-02 17:07:13.741162+00', 'incremental', 'append', 'create', 'the target does not exist yet', 5, 5, 0, 0, 0, NULL, '5', '[]', '[]', 0.0419, '{"wait for other runs": 0.0007, "plan": 0.0126, "checkpoint": 0.0079, "read": 0.001, "check rows": 0.0, "index": 0.0007, "analyze": 0.0004}', 'select * from src', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, false, '{"point": "5", "column": "id", "pending": [], "storage": 16429, "ordering": "numeric", "fingerprint": "17c3ec5b6b67850aaac7e6ed73cd8c693edfd5d49da32971cb5f328132535eb8", "always_loaded": ["id", "part", "at", "gone"]}', '{}'),
	(3, 1, '6d3a5402-f8d0-4623-920a-8ad4da90f210', 'replaced', 'success', '2027-01-02 17:07:13.78391+00', 'incremental', 'delete+insert', 'create', 'the target does not exist yet', 5, 5, 0, 0, 0, NULL, '2020-01-06T00:00:00', '[]', '[]', 0.0376, '{"wait for other runs": 0.0005, "plan": 0.0094, "checkpoint": 0.0069, "read": 0.0008, "check rows": 0.0, "index": 0.0015, "analyze": 0.0005}', 'select * from src', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, false, '{"point": "2020-01-06 00:00:00", "column": "at", "pending": [], "storage": 16439, "ordering": "timestamp without time zone", "fingerprint": "39ad9bc4e377fdf47ff8ad670bf3f1109af0fe95203fb39bbaeb15e117c6a531", "always_loaded": ["id", "part", "at", "gone", "_deleted_at"]}', '{}'),
	(4, 1, '775bc88e-0cd0-49d7-9ccd-973d40699270', 'self_filtered', 'success', '2027-01-02 17:07:13.830485+00', 'incremental', 'merge', 'create', 'the target does not exist yet', 5, 5, 0, 0, 0, NULL, '2020-01-06T00:00:00', '[]', '[]', 0.0407, '{"wait for other runs": 0.0008, "plan": 0.0108, "checkpoint": 0.0079, "read": 0.0007, "index": 0.0011, "check rows": 0.0006, "analyze": 0.0004}', 'select * from src', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, false, '{"point": "2020-01-06 00:00:00", "column": "at", "pending": [], "storage": 16450, "ordering": "timestamp without time zone", "fingerprint": "0912303e8f37ec13438307fdf9140c052ed78a75eb83b9f8a4b3a55fc0359bab", "always_loaded": ["id", "part", "at", "gone"]}', '{}'),
	(5, 1, 'a47bb8bc-9663-4778-9eec-2dbd904f30a1', 'dated', 'success', '2027-01-02 17:07:13.878945+00', 'incremental', 'merge', 'create', 'the target does not exist yet', 5, 5, 0, 0, 0, NULL, '2020-01-06T00:00:00', '[]', '[]', 0.0447, '{"wait for other runs": 0.0007, "plan": 0.0117, "checkpoint": 0.0071, "read": 0.0012, "index": 0.001, "check rows": 0.0007, "analyze": 0.0005}', 'select ''é'' as accent, *, ''2020-02-01'' as day from src where src.at <= ''2020-02-01''::date + 2;', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, false, '{"point": "2020-01-06 00:00:00", "column": "at", "pending": [], "storage": 16461, "ordering": "timestamp without time zone", "fingerprint": "69248597dc9e914647e6f6d151a914df46129221b68af760f0c21a4b68185b2c", "always_loaded": ["accent", "id", "part", "at", "gone", "day"]}', '{}'),
	(6, 1, '5a349ede-e86a-4540-b203-ceba42b14dab', 'dated_in_cte', 'success', '2027-01-02 17:07:13.921548+00', 'incremental', 'merge', 'create', 'the target does not exist yet', 5, 5, 0, 0, 0, NULL, '2020-01-06T00:00:00', '[]', '[]', 0.0393, '{"wait for other runs": 0.0007, "plan": 0.0129, "checkpoint": 0.0061, "read": 0.0007, "index": 0.0011, "check rows": 0.0006, "analyze": 0.0004}', 'with due as (select * from src where at < ''2020-02-01'') select * from due', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, false, '{"point": "2020-01-06 00:00:00", "column": "at", "pending": [], "storage": 16474, "ordering": "timestamp without time zone", "fingerprint": "583a7e97ddc98595a49701ed58ab65361b0400b9ab29aa67c8ad46c4176a8e75", "always_loaded": ["id", "part", "at", "gone"]}', '{}'),
	(7, 1, 'e7ca4bff-7a03-4e8f-8325-c45c4c748f04', 'dated_join', 'success', '2027-01-02 17:07:13.968343+00', 'incremental', 'merge', 'create', 'the target does not exist yet', 5, 5, 0, 0, 0, NULL, '2020-01-06T00:00:00', '[]', '[]', 0.0422, '{"wait for other runs": 0.0009, "plan": 0.0127, "checkpoint": 0.0065, "read": 0.0009, "index": 0.0011, "check rows": 0.0006, "analyze": 0.0004}', 'select a.* from src a join src b using (id) where a.at < ''2020-02-01'' and b.part < ''9''', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, false, '{"point": "2020-01-06 00:00:00", "column": "at", "pending": [], "storage": 16485, "ordering": "timestamp without time zone", "fingerprint": "bcfad48cf773173d118b1267bc14efd77ddc65796785721a113c86207018aaee", "always_loaded": ["id", "part", "at", "gone"]}', '{}'),
	(8, 1, '5fcad096-6963-4e98-b509-7b7bd04e9173', 'constant_bounds', 'success', '2027-01-02 17:07:14.020165+00', 'incremental', 'merge', 'create', 'the target does not exist yet', 5, 5, 0, 0, 0, NULL, '2020-01-06T00:00:00', '[]', '[]', 0.0464, '{"wait for other runs": 0.0006, "plan": 0.0142, "checkpoint": 0.0082, "read": 0.0018, "index": 0.0012, "check rows": 0.0007, "analyze": 0.0004}', 'select a.*, generate_series(1, 1) as n, ''2020-02-01'' as day from src a join src b using (id)
            where b.at < ''2999-01-01''', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, false, '{"point": "2020-01-06 00:00:00", "column": "at", "pending": [], "storage": 16496, "ordering": "timestamp without time zone", "fingerprint": "250d9331012e983327182c42fe7b5a6d8d5dbc9816452417b082df8f48929d4a", "always_loaded": ["id", "part", "at", "gone", "n", "day"]}', '{}'),
	(17, 1, 'b66c69b2-dc81-4536-97e6-3713ca3b5b60', 'batched', 'success', '2027-01-02 17:07:14.158855+00', 'incremental', 'microbatch', 'create', 'the target does not exist yet', 5, 5, 0, 0, 0, NULL, '2020-01-06T00:00:00+00:00', '[]', '[]', 0.1322, '{"wait for other runs": 0.0011, "plan": 0.0029, "batches": 0.1073}', 'select * from src', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, false, '{"batches": {"grid": "at year UTC", "column": "at", "highest": "2020-01-06T00:00:00+00:00", "settled_from": "2020-01-01T00:00:00+00:00", "settled_until": "2026-01-01T00:00:00+00:00"}}', '{}'),
	(18, 1, '73a54770-db2e-4714-b410-5bea22d29662', 'snapshot', 'success', '2027-01-02 17:07:14.194291+00', 'snapshot', NULL, 'create', 'the target does not exist yet', 5, 5, 0, 0, 0, NULL, NULL, '[]', '[]', 0.0321, '{"wait for other runs": 0.0005, "plan": 0.0096, "read": 0.0011, "check rows": 0.0004, "apply": 0.0014, "index": 0.0007, "analyze": 0.0004}', 'select * from src', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, false, NULL, '{}');
INSERT INTO public.appended VALUES
	(1, 1, '2020-01-02 00:00:00', false),
	(2, 0, '2020-01-03 00:00:00', false),
	(3, 1, '2020-01-04 00:00:00', false),
	(4, 0, '2020-01-05 00:00:00', false),
	(5, 1, '2020-01-06 00:00:00', false);
INSERT INTO public.batched VALUES
	(1, 1, '2020-01-02 00:00:00', false),
	(2, 0, '2020-01-03 00:00:00', false),
	(3, 1, '2020-01-04 00:00:00', false),
	(4, 0, '2020-01-05 00:00:00', false),
	(5, 1, '2020-01-06 00:00:00', false);
INSERT INTO public.constant_bounds VALUES
	(1, 1, '2020-01-02 00:00:00', false, 1, '2020-02-01'),
	(2, 0, '2020-01-03 00:00:00', false, 1, '2020-02-01'),
	(3, 1, '2020-01-04 00:00:00', false, 1, '2020-02-01'),
	(4, 0, '2020-01-05 00:00:00', false, 1, '2020-02-01'),
	(5, 1, '2020-01-06 00:00:00', false, 1, '2020-02-01');
INSERT INTO public.dated VALUES
	('é', 1, 1, '2020-01-02 00:00:00', false, '2020-02-01'),
	('é', 2, 0, '2020-01-03 00:00:00', false, '2020-02-01'),
	('é', 3, 1, '2020-01-04 00:00:00', false, '2020-02-01'),
	('é', 4, 0, '2020-01-05 00:00:00', false, '2020-02-01'),
	('é', 5, 1, '2020-01-06 00:00:00', false, '2020-02-01');
INSERT INTO public.dated_in_cte VALUES
	(1, 1, '2020-01-02 00:00:00', false),
	(2, 0, '2020-01-03 00:00:00', false),
	(3, 1, '2020-01-04 00:00:00', false),
	(4, 0, '2020-01-05 00:00:00', false),
	(5, 1, '2020-01-06 00:00:00', false);
INSERT INTO public.dated_join VALUES
	(1, 1, '2020-01-02 00:00:00', false),
	(2, 0, '2020-01-03 00:00:00', false),
	(3, 1, '2020-01-04 00:00:00', false),
	(4, 0, '2020-01-05 00:00:00', false),
	(5, 1, '2020-01-06 00:00:00', false);
INSERT INTO public.merged VALUES
	(1, 1, '2020-01-02 00:00:00', false),
	(2, 0, '2020-01-03 00:00:00', false),
	(3, 1, '2020-01-04 00:00:00', false),
	(4, 0, '2020-01-05 00:00:00', false),
	(5, 1, '2020-01-06 00:00:00', false);
INSERT INTO public.replaced VALUES
	(1, 1, '2020-01-02 00:00:00', false, NULL),
	(2, 0, '2020-01-03 00:00:00', false, NULL),
	(3, 1, '2020-01-04 00:00:00', false, NULL),
	(4, 0, '2020-01-05 00:00:00', false, NULL),
	(5, 1, '2020-01-06 00:00:00', false, NULL);
INSERT INTO public.self_filtered VALUES
	(1, 1, '2020-01-02 00:00:00', false),
	(2, 0, '2020-01-03 00:00:00', false),
	(3, 1, '2020-01-04 00:00:00', false),
	(4, 0, '2020-01-05 00:00:00', false),
	(5, 1, '2020-01-06 00:00:00', false);
INSERT INTO public.snapshot VALUES
	(1, 1, '2020-01-02 00:00:00', false, 'c679d3b2406c3f830c30094362f70ea9', '2020-01-02 00:00:00', '2020-01-02 00:00:00', NULL),
	(2, 0, '2020-01-03 00:00:00', false, '52d08ef23ea2999601ea642d36a02d0f', '2020-01-03 00:00:00', '2020-01-03 00:00:00', NULL),
	(3, 1, '2020-01-04 00:00:00', false, 'e38c6f68c15f03c9a30bb478e11aca19', '2020-01-04 00:00:00', '2020-01-04 00:00:00', NULL),
	(4, 0, '2020-01-05 00:00:00', false, '987c938b594002fb3db0d59e12c12d30', '2020-01-05 00:00:00', '2020-01-05 00:00:00', NULL),
	(5, 1, '2020-01-06 00:00:00', false, '6b2553e2d8fc6f1e212dbc1d5e69caf7', '2020-01-06 00:00:00', '2020-01-06 00:00:00', NULL);
SELECT pg_catalog.setval('public._incremental_runs_id_seq', 18, true);
ALTER TABLE ONLY public._incremental_runs
    ADD CONSTRAINT _incremental_runs_attempt_key UNIQUE (attempt);
ALTER TABLE ONLY public._incremental_runs
    ADD CONSTRAINT _incremental_runs_pkey PRIMARY KEY (id);
CREATE INDEX _incremental_runs_target_finished_at_idx ON public._incremental_runs USING btree (target, finished_at) WHERE ((NOT applied_once) AND (rebuild_key IS NULL));
CREATE INDEX _incremental_runs_target_rebuild_key_idx ON public._incremental_runs USING btree (target, rebuild_key) WHERE (rebuild_key IS NOT NULL);
CREATE INDEX _incremental_runs_target_run_key_idx ON public._incremental_runs USING btree (target, run_key) WHERE applied_once;
CREATE INDEX _incremental_runs_target_status_id_idx ON public._incremental_runs USING btree (target, status, id);
CREATE INDEX appended_id_03909d26_402d ON public.appended USING btree (id);
CREATE INDEX batched_at_da0216b9_407d ON public.batched USING btree (at);
CREATE INDEX constant_bounds_at_da0216b9_4070 ON public.constant_bounds USING btree (at);
CREATE UNIQUE INDEX constant_bounds_id_merge_key_4070 ON public.constant_bounds USING btree (id);
CREATE INDEX dated_at_da0216b9_404d ON public.dated USING btree (at);
CREATE UNIQUE INDEX dated_id_merge_key_404d ON public.dated USING btree (id);
CREATE INDEX dated_in_cte_at_da0216b9_405a ON public.dated_in_cte USING btree (at);
CREATE UNIQUE INDEX dated_in_cte_id_merge_key_405a ON public.dated_in_cte USING btree (id);
CREATE INDEX dated_join_at_da0216b9_4065 ON public.dated_join USING btree (at);
CREATE UNIQUE INDEX dated_join_id_merge_key_4065 ON public.dated_join USING btree (id);
CREATE INDEX merged_at_da0216b9_4022 ON public.merged USING btree (at);
CREATE UNIQUE INDEX merged_id_merge_key_4022 ON public.merged USING btree (id);
CREATE INDEX replaced_at_da0216b9_4037 ON public.replaced USING btree (at);
CREATE INDEX replaced_id_03909d26_4037 ON public.replaced USING btree (id);
CREATE INDEX self_filtered_at_da0216b9_4042 ON public.self_filtered USING btree (at);
CREATE UNIQUE INDEX self_filtered_id_merge_key_4042 ON public.self_filtered USING btree (id);
CREATE INDEX snapshot_id_03909d26_40bd ON public.snapshot USING btree (id);
