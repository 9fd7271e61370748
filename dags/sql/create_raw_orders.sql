-- Stands in for a shop's own table.
-- Other DAGs may be making the same schema or table. "if not exists" does not see their work until they commit.
select pg_advisory_xact_lock(hashtext('create raw'));

create schema if not exists raw;

create table if not exists raw.orders (
    order_id integer generated always as identity primary key,
    customer text not null,
    amount numeric(10, 2) not null,
    status text not null default 'placed',
    updated_at timestamptz not null default clock_timestamp()
);

insert into raw.orders (customer, amount)
select * from (values ('Alice', 50), ('Bob', 70), ('Charlie', 20)) as first_orders
where not exists (select from raw.orders);
