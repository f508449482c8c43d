select 'bed' as kind, bed as subject, card, cents as score from {{ source('till', 'receipts') }} where false
