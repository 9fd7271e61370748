select * from {{ ref('daily_takings') }} where total <= 0
