{{ config(materialized='incremental', incremental_strategy='merge', unique_key='sale_id', checkpoint_column='sold_at') }}

select * from {{ ref('priced_sales') }}
