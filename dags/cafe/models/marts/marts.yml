models:
  - name: sales
    columns:
      - name: sale_id
        data_tests: [unique, not_null]
      - name: product_id
        data_tests:
          - relationships:
              arguments: {to: "ref('products')", field: product_id}
      - name: paid_by
        data_tests:
          - accepted_values:
              arguments: {values: "{{ var('ways_to_pay') }}"}
              config: {severity: warn}
