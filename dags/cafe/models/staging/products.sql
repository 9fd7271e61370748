select id as product_id, name, {{ from_cents('price_cents') }} as price
from {{ source('till', 'products') }}
