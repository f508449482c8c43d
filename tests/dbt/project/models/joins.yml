version: 2
models:
  - name: remarks
    columns:
      - name: subject
        data_tests:
          - relationships:
              arguments: {to: "ref('beds')", field: bed}
              config: {where: "kind = 'bed' or kind = 'plot'"}
          - relationships:
              arguments: {to: "ref('gardeners')", field: nr}
              config: {where: "kind = 'gardener' and score > 0"}
  - name: visits
    constraints:
      - {type: foreign_key, columns: [who, cents], to: "ref('remarks')", to_columns: [card, score]}
    columns:
      - name: bed
        constraints:
          - {type: foreign_key, to: "ref('beds')", to_columns: [bed]}
      - name: who
        constraints:
          - {type: foreign_key, expression: "{{ target.schema }}.gardeners (nr)"}
      - name: loyalty
        constraints:
          - {type: foreign_key, to: "source('till', 'buyers')", to_columns: ['"NR"']}
