SELECT true, name, format('a %s cannot have row-level security, so every tenant reaches every row', lower(word)),
	NULL, ARRAY[['Close it. Actions that use it fail, and so do other roles that have it the same way.', statement]],
	word || ' ' || name, comment
FROM relations JOIN direct USING (id) JOIN closings USING (id)
JOIN (VALUES ('m', 'MATERIALIZED VIEW'), ('f', 'FOREIGN TABLE')) k (letter, word) ON letter = kind::text
WHERE NOT shared
ORDER BY 2
