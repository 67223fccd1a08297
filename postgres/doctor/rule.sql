SELECT true, format('%I ON %s', w.rulename, r.name),
	format('a rule runs with the rights of the relation''s owner, %s, and not under the caller''s policies', r.owner::regrole),
	NULL, ARRAY[['Drop it. Its work stops for every role, until a trigger does it as the caller.', format('DROP RULE %I ON %s;', w.rulename, r.name)]],
	format('RULE %I ON %s', w.rulename, r.name), obj_description(w.oid, 'pg_rewrite')
FROM exposed JOIN relations r USING (id) JOIN pg_rewrite w ON w.ev_class = r.id
WHERE w.ev_type <> '1' AND w.ev_enabled <> 'D' AND pg_get_ruledef(w.oid) !~ ' DO INSTEAD NOTHING;$'
ORDER BY 2
