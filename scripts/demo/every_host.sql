CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT, category TEXT, price REAL);
WITH
  origin (rank, name) AS (VALUES (0, 'House'), (1, 'Highland'), (2, 'Coastal'), (3, 'Winter'), (4, 'Reserve')),
  ware (rank, name, category, price) AS (VALUES
    (1, 'espresso', 'coffee', 9), (2, 'filter', 'coffee', 7.5), (3, 'green', 'tea', 5.25), (4, 'black', 'tea', 4),
    (5, 'bar', 'chocolate', 2.75), (6, 'truffles', 'chocolate', 11), (7, 'kettle', 'equipment', 38), (8, 'grinder', 'equipment', 64))
INSERT INTO products
SELECT origin.rank * 8 + ware.rank, origin.name || ' ' || ware.name, category, price + origin.rank * 0.75 FROM origin, ware;

-- Each host records only the items that it sent on.
CREATE TABLE transfers (serial TEXT, sent_to TEXT, sent_on TEXT);
INSERT INTO transfers
SELECT 'SN-1001', column2, column3
FROM (VALUES ('hq', 'shop-2', '2026-02-02'), ('shop-2', 'shop-1', '2026-02-17'), ('shop-1', 'shop-3', '2026-03-05'))
WHERE column1 = :host;
