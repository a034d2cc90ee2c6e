CREATE TABLE orders (id INTEGER PRIMARY KEY, product_id INTEGER, quantity INTEGER, total REAL, sold_on TEXT, serial TEXT);
-- A Lehmer generator, seeded by the shop's name, so that every demo has the same figures.
WITH RECURSIVE sale (id, dice) AS (
  SELECT 1, unicode(substr(:host, -1)) * 7919
  UNION ALL
  SELECT id + 1, dice * 48271 % 2147483647 FROM sale WHERE id < 5000)
INSERT INTO orders
SELECT sale.id, products.id, 1 + dice / 40 % 3, (1 + dice / 40 % 3) * price, date('2026-01-01', (sale.id / 28) || ' days'),
  iif(category = 'equipment', 'SN-' || (10000 + dice / 120 % 90000), NULL)
FROM sale JOIN products ON products.id = 1 + dice % 40;

CREATE TABLE recalls (product_id INTEGER, reason TEXT);
