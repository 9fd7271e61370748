-- Stands in for a cafe's till.
create schema if not exists till;

create table if not exists till.products (id integer primary key, name text not null, price_cents integer not null);

create table if not exists till.sales (
    id integer generated always as identity primary key,
    product_id integer not null,
    quantity integer not null,
    paid_by text not null,
    sold_at timestamptz not null default clock_timestamp()
);

insert into till.products values (1, 'espresso', 250), (2, 'flat white', 380), (3, 'cardamom bun', 420)
on conflict do nothing;

insert into till.sales (product_id, quantity, paid_by) values (1, 2, 'card'), (2, 1, 'cash'), (3, 3, 'card');
