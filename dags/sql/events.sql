{{ config(materialized='incremental') }}

select *, current_timestamp as batch_timestamp
from {{ source('tracking', 'events') }}
where date >= '2025-03-01'

{% if is_incremental() %}
  and dateTime > (select max(dateTime) from {{ this }})
{% endif %}
