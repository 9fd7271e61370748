-- Stands in for the shop's list of customers.
create table if not exists raw.customers (name text primary key, country text not null);

insert into raw.customers
select * from (values ('Alice', 'France'), ('Bob', 'Ireland'), ('Charlie', 'Ireland'), ('Diana', 'Spain'),
    ('Erin', 'Norway')) as first_customers
where not exists (select from raw.customers);

-- With it, a change to a customer leads straight to their orders.
create index if not exists orders_by_customer on raw.orders (customer);
