name: cafe
profile: cafe

vars:
  ways_to_pay: [card, cash]

models:
  cafe:
    staging:
      +schema: staging
    marts:
      +materialized: table
      +tags: reporting
