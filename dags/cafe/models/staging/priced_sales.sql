{{ config(materialized='ephemeral') }}

select sales.id as sale_id, product_id, quantity, quantity * price as amount, paid_by, sold_at
from {{ source('till', 'sales') }} as sales
join {{ ref('products') }} using (product_id)
