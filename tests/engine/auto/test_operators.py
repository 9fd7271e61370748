"""Each relational operator under auto: the table equals the query, and the run is partial."""

import pytest

SHOP = """
    create table customers (id int primary key, name text, country varchar(2), tags text[], doc json);
    create table orders (id bigint primary key, customer_id int, day date, status text);
    create table lines (order_id bigint, amount numeric, weight float8, quantity int);
    insert into customers values (1, 'Ann', 'fr', '{a,b}', '{"k": 1}'), (2, 'Bo', 'de', '{}', null),
        (3, null, null, '{b}', '{"k": 2}');
    insert into orders values (1, 1, '2024-01-01', 'paid'), (2, 1, '2024-01-02', 'open'), (3, 2, '2024-01-02', null),
        (4, null, null, 'paid'), (5, 9, '2024-01-03', 'paid');
    insert into lines values (1, 1.50, 0.5, 1), (1, 1.50, 0.5, 1), (2, 2, 1, null), (3, null, null, 3), (null, 4, 2, 4);
    create view paid as select * from orders where status = 'paid' order by day;
    create view paid_by_day as select day, count(*) as n from paid group by 1;
"""
CHANGES = [
    """insert into lines values (4, 1.000, 4, 2), (1, 1.50, 0.5, 1), (5, 'NaN', 'NaN', 7);
       insert into orders values (6, 3, '2024-01-01', 'paid'); update customers set name = 'Al' where id = 1""",
    """update orders set customer_id = 9 where id = 3; insert into customers values (9, 'Cy', 'fr', '{c,c}', '{}');
       delete from lines where ctid = (select min(ctid) from lines where order_id = 1)""",
    """delete from lines where order_id in (4, 5); delete from customers where id = 1;
       update orders set day = day + 1, status = 'paid' where id in (2, 3); insert into lines values (6, 'Infinity')""",
    """update lines set order_id = null, amount = 3 where order_id = 6;
        update orders set customer_id = null where id = 1""",
    "delete from lines; delete from orders; delete from customers",
    """insert into customers (id) values (1); insert into orders values (1, 1, '2024-02-01', 'paid');
       insert into lines values (1, 5, 5, 5)""",
]
QUERIES = {
    "filter": """select amount * 2 as a, (quantity > 1) is not true as b, -(quantity + 1) * 2 as c
        from lines where amount > 1""",
    "no equality": "select doc, tags from customers",
    "star": """select o.day, c.name, l.amount from lines l, customers c, orders o
        where o.id = l.order_id and c.id = o.customer_id""",
    "left": "select o.status, c.name, 1 as one from orders o left join customers c on c.id = o.customer_id",
    "right": """select o.status, c.name from orders o right join customers c
        on c.id = o.customer_id and o.status = 'paid'""",
    "full": "select * from lines full join (select id as order_id, day from orders) o using (order_id)",
    "using": "select id, j.name from (orders join customers using (id)) j",
    "self": "select a.id, b.id as later from orders a left join orders b on b.day > a.day",
    "subquery in on": """select c.id, o.id as o from customers c left join orders o
        on o.customer_id = c.id and exists (select from lines where order_id = o.id)""",
    "views": "select p.id, d.n from paid p join paid_by_day d using (day)",
    "cte twice": """with d as (select day, count(*) n from orders group by 1) select a.*, b.n as m
        from d a left join d b on b.day = a.day + 1""",
    "totals": """select o.day, sum(amount), avg(amount), count(amount), count(*) filter (where quantity > 1) as big,
        sum(quantity) as q, avg(quantity) as aq from lines join orders o on o.id = order_id group by 1""",
    "fixed scale": """select order_id, sum(price * quantity - 0.5), avg(price) filter (where quantity > 1)
        from (select *, nullif(amount, 'Infinity')::numeric(9, 2) as price from lines) l group by 1""",
    "null group": """select c.id, o.last from customers c
        left join (select customer_id, max(day) as last from orders group by 1) o on o.customer_id = c.id""",
    "row comparison": """select * from orders where (id, 1) < (select order_id, quantity
        from lines order by 1, 2 limit 1)""",
    "json by key": """select c.id, c.doc, count(o.id) from customers c
        left join orders o on c.id = customer_id group by c.id""",
    "using types": """select * from (select country::char(3) from customers) c
        left join (select country from customers) d using (country)""",
    "unions": """select id from orders union (select id from customers union select order_id from lines)
        union values (7)""",
    "no limit": "select * from (select id from orders offset 0) o limit all",
    "long chain": "with c0 as (select id from orders), "
    + ", ".join(f"c{n + 1} as (select id + 1 as id from c{n} where id > 0)" for n in range(90))
    + " table c90",
    "cte in and out": """with o as (select id, customer_id from orders)
        select id from o
        where exists (select from o later where later.customer_id = o.customer_id and later.id > o.id)""",
    "grand total": "select count(*), sum(amount), avg(quantity) from lines",
    "key not shown": "select sum(amount) from lines group by order_id having count(*) > 1",
    "numeric key": "select trim_scale(amount) as amount, count(*) from lines group by 1",
    "any aggregate": """select order_id, max(amount), sum(weight), array_agg(quantity order by quantity),
        count(distinct quantity) from lines group by 1""",
    "by primary key": """select c.id, c.name, count(o.id) from customers c left join orders o
        on c.id = customer_id group by c.id""",
    "group of groups": "select n, count(*) from (select customer_id, count(*) n from orders group by 1) s group by 1",
    "distinct": "select distinct status, customer_id from orders",
    "distinct on": "select distinct on (customer_id) id, day from orders order by customer_id, day desc nulls last, id",
    "latest": """select * from (select *, row_number() over (partition by customer_id order by day desc, id) rn
        from orders) s where rn = 1""",
    "windows": """select id, sum(id) over (w rows 1 preceding), rank() over w,
        count(*) over (partition by lower(status)) n
        from orders window w as (partition by customer_id order by day, id)""",
    "share of total": "select status, count(*) * 100 / sum(count(*)) over () as share from orders group by 1",
    "top groups": "select customer_id, count(*) from orders group by 1 order by 2 desc, 1 limit 2",
    "union all": "select id, name from customers union all select order_id, 'line' from lines",
    "union": "select customer_id from orders union select id from customers order by 1",
    "except": "select order_id from lines except select id from orders where status = 'paid'",
    "except all": "select order_id from lines except all select id from orders",
    "intersect": "select order_id from lines intersect select customer_id from orders",
    "intersect all": "select order_id from lines intersect all select customer_id from orders",
    "exists": """select name from customers c where exists (select from orders
        where customer_id = c.id and status = 'paid')""",
    "through json": "select id from customers where exists (select from orders where id = (doc->>'k')::int)",
    "not exists": "select * from orders o where not exists (select * from lines where order_id = o.id)",
    "in": "select * from lines where order_id in (select id from orders where status = 'paid')",
    "row in": "select * from orders where (id, customer_id) in (select order_id, quantity from lines)",
    "not in": "select id from orders where id not in (select order_id from lines where amount < 4)",
    "all": "select id, id > all (select quantity from lines) as top from orders",
    "scalar": "select id, (select sum(amount) from lines where order_id = o.id) from orders o",
    "uncorrelated": "select * from lines where quantity = (select max(quantity) from lines)",
    "two levels": """select id from customers c where exists (select from orders o where o.customer_id = c.id
        and exists (select from lines where order_id = o.id and quantity >= c.id))""",
    "array": """select id, array(select id from orders where customer_id = c.id order by 1 desc) as own,
        array(select id from orders order by 1 desc limit 3) as newest from customers c""",
    "subquery in sum": """select status, sum((select count(*) from lines where order_id = o.id))
        from orders o group by 1""",
    "having subquery": "select order_id from lines group by 1 having count(*) >= (select count(*) from customers) - 1",
    "lateral": """select c.name, o.day from customers c left join lateral
        (select day from orders where customer_id = c.id order by id desc limit 1) o on true""",
    "functions": """select id, t.*, r.k, unnest(tags) as again, v.column1 from customers,
        unnest(tags) with ordinality t, json_to_record(doc) r(k int), (values (1), (2)) v""",
    "date spine": """select d::date, count(o.id) from generate_series((select min(day) from orders),
        (select max(day) from orders), interval '1 day') d left join orders o on o.day = d::date group by 1""",
}


def as_text(db, rows):
    return sorted(db.column(f"select q::text from ({rows}) q"))


@pytest.mark.parametrize("sql", QUERIES.values(), ids=QUERIES)
def test_the_table_follows_the_query(db, hook, run, sql):
    db.execute(SHOP)
    with hook.connected():
        assert run(sql, incremental_strategy="auto").reason == "the target does not exist yet"
        for change in CHANGES:
            db.execute(change)
            result = run(sql, incremental_strategy="auto")
            assert result.method != "full", result.reason
            assert as_text(db, "table t") == as_text(db, sql), change
        assert run(sql, incremental_strategy="auto").method == "skipped"
