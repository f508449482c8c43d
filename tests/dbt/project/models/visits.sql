select card as who, bed, cents, card as loyalty from {{ source('till', 'receipts') }}
