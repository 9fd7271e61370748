select
    cast({{ dbt.date_trunc('day', 'sold_at') }} as date) as day,
    {%- for way in var('ways_to_pay') %}
    coalesce(sum(amount) filter (where paid_by = '{{ way }}'), 0) as {{ way }},
    {%- endfor %}
    sum(amount) as total,
    sum(amount * fee_rate) as fees
from {{ ref('sales') }}
left join {{ ref('fees') }} using (paid_by)
group by 1
