-- Stands in for a site's own log: a visit every 20 minutes since the start of 2025.
-- Other DAGs may be making the same schema or table. "if not exists" does not see their work until they commit.
select pg_advisory_xact_lock(hashtext('create raw'));

create schema if not exists raw;

create table if not exists raw.visits (
    visit_id bigint generated always as identity primary key,
    page text not null,
    visited_at timestamptz not null
);
create index if not exists visits_by_time on raw.visits (visited_at);

insert into raw.visits (page, visited_at)
select (array['/home', '/pricing', '/docs'])[1 + n % 3], visited_at
from generate_series(
    (select coalesce(max(visited_at) + interval '20 minutes', '2025-01-01 00:00+00') from raw.visits),
    now(),
    interval '20 minutes'
) with ordinality as due(visited_at, n);
