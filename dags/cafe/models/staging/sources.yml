sources:
  - name: till
    tables:
      - name: products
      - name: sales
