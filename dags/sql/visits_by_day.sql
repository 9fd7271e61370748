{{ config(incremental_strategy='microbatch', event_time='day', batch_size='month', begin='2025-01-01') }}

select visited_at::date as day, page, count(*) as visits
from raw.visits
where visited_at >= '{{ model.batch.event_time_start }}' and visited_at < '{{ model.batch.event_time_end }}'
group by 1, 2
