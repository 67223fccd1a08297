SELECT true, r.name, 'policies do not cover ' || string_agg(DISTINCT privilege || ', which ' || power, '; or '),
	NULL, ARRAY[['Revoke it. Code that uses it fails, also in other roles that have it the same way.', string_agg(statement, E'\n' ORDER BY statement)]],
	CASE r.kind WHEN 'v' THEN 'VIEW ' WHEN 'm' THEN 'MATERIALIZED VIEW ' WHEN 'f' THEN 'FOREIGN TABLE ' ELSE 'TABLE ' END || r.name, r.comment
FROM relations r JOIN revocations USING (id) JOIN (VALUES
	('TRUNCATE', 'deletes the rows of every tenant'),
	('REFERENCES', 'lets a foreign key probe for hidden rows'),
	('TRIGGER', 'runs the role''s code on the writes of every tenant')
) p (privilege, power) USING (privilege)
WHERE NOT r.gates AND (privilege = 'TRIGGER' OR r.kind IN ('r', 'p', 'f') AND NOT r.shared)
GROUP BY r.name, r.kind, r.comment ORDER BY 2
