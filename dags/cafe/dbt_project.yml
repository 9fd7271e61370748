name: cafe
profile: cafe

vars:
  ways_to_pay: [card, cash]

seeds:
  cafe:
    fees:
      +column_types: {fee_rate: "numeric(4, 3)"}

models:
  cafe:
    staging:
      +schema: staging
    marts:
      +materialized: table
      +tags: reporting
