"""The queries on the shop."""

MARTS = {
    "star_join": """
        select l.id as line_id, o.id as order_id, o.ordered_at, o.channel,
            o.customer_id, c.name as customer, c.country, l.product_id, p.name as product, p.category,
            l.quantity, l.quantity * l.unit_price as amount
        from raw.order_lines l
        join raw.orders o on o.id = l.order_id
        join raw.products p on p.id = l.product_id
        left join raw.customers c on c.id = o.customer_id""",
    "customer_totals": """
        with totals as (
            select o.customer_id, count(distinct o.id) as orders, sum(l.quantity * l.unit_price) as revenue,
                min(o.ordered_at) as first_order_at, max(o.ordered_at) as last_order_at
            from raw.orders o
            join raw.order_lines l on l.order_id = o.id
            group by 1
        )
        select c.id as customer_id, c.name, c.country, coalesce(t.orders, 0) as orders,
            coalesce(t.revenue, 0) as revenue, t.first_order_at, t.last_order_at
        from raw.customers c
        left join totals t on t.customer_id = c.id""",
    "daily_revenue": """
        select o.ordered_at::date as day, c.country, count(*) as lines, sum(l.quantity * l.unit_price) as revenue
        from raw.order_lines l
        join raw.orders o on o.id = l.order_id
        left join raw.customers c on c.id = o.customer_id
        group by 1, 2""",
    "category_sales": """
        select p.category, count(*) as lines, sum(l.quantity) as units, sum(l.quantity * l.unit_price) as revenue,
            round(avg(l.unit_price), 2) as average_price
        from raw.order_lines l
        join raw.products p on p.id = l.product_id
        group by 1""",
    "latest_status": """
        with ranked as (
            select *, row_number() over (partition by order_id order by changed_at desc, id desc) as position
            from raw.order_statuses
        )
        select order_id, status, changed_at from ranked where position = 1""",
    "sessions": """
        with gaps as (
            select *, happened_at - lag(happened_at) over (partition by customer_id order by happened_at, id) as gap
            from raw.events
        ), numbered as (
            select *, sum(case when gap is null or gap > interval '30 minutes' then 1 else 0 end)
                over (partition by customer_id order by happened_at, id) as session_number
            from gaps
        )
        select customer_id, session_number, min(happened_at) as started_at, max(happened_at) as ended_at,
            count(*) as events, bool_or(kind = 'checkout') as has_checkout
        from numbered
        group by 1, 2""",
}
