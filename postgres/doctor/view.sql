-- Of nested views, the one that names the table decides whose policies apply.
SELECT true, v.name,
	format('it reads %s with the rights of its owner, %s, and not under the caller''s policies', string_agg(s.name, ', ' ORDER BY s.name), v.owner::regrole),
	NULL, ARRAY[['Run it as its caller. Every role that uses it then needs its own grants on those tables, and sees only what their policies show it.',
		format('ALTER VIEW %s SET (security_invoker = true);', v.name)]],
	'VIEW ' || v.name, v.comment
FROM exposed JOIN relations v USING (id) JOIN view_reads USING (id) JOIN relations s ON s.id = source
WHERE v.kind = 'v' AND NOT v.invoker AND NOT v.gates AND s.kind <> 'v' AND NOT s.shared
GROUP BY v.name, v.owner, v.comment ORDER BY 2
