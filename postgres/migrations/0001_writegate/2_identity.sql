CREATE TABLE @schema@.sessions (
	id            text PRIMARY KEY,
	actor_kind    text NOT NULL,
	actor_id      text NOT NULL,
	locale        text NOT NULL,
	token_hash    bytea NOT NULL UNIQUE,
	previous_hash bytea UNIQUE,
	salt          bytea,
	created_at    timestamptz NOT NULL,
	issued_at     timestamptz NOT NULL,
	-- When the current token was first presented, if it replaced another.
	first_used_at timestamptz,
	idle_until    timestamptz NOT NULL,
	expires_at    timestamptz NOT NULL,
	revoked_at    timestamptz
) WITH (fillfactor = 85);
CREATE INDEX ON @schema@.sessions (actor_kind, actor_id);

CREATE TABLE @schema@.rules (
	kind         text NOT NULL,
	subject      text NOT NULL,
	network      cidr,
	reason       text NOT NULL,
	until        timestamptz,
	allow_owners boolean NOT NULL,
	PRIMARY KEY (kind, subject)
);
CREATE INDEX ON @schema@.rules USING gist (network inet_ops);

CREATE FUNCTION @schema@.micros(n bigint) RETURNS interval
LANGUAGE sql IMMUTABLE
RETURN n * interval '1 microsecond';

CREATE FUNCTION @schema@.in_micros(span interval) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN (date_part('epoch', span) * 1000000)::bigint;

CREATE FUNCTION @schema@.is_live(s @schema@.sessions) RETURNS boolean
LANGUAGE sql
RETURN (s).revoked_at IS NULL AND least((s).idle_until, (s).expires_at) > clock_timestamp();

CREATE FUNCTION @schema@.rule_json(r @schema@.rules) RETURNS json
LANGUAGE sql STABLE
RETURN json_build_object('kind', (r).kind, 'subject', (r).subject, 'reason', (r).reason, 'allow_owners', (r).allow_owners,
	'until', to_char((r).until AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'));

CREATE FUNCTION @schema@.tenant_block(p_tenant text) RETURNS json
LANGUAGE plpgsql AS $$
BEGIN
	RETURN (SELECT @schema@.rule_json(r) FROM @schema@.rules r
		WHERE r.kind = 'tenant' AND r.subject = p_tenant AND (r.until IS NULL OR r.until > clock_timestamp()));
END $$;

CREATE FUNCTION @schema@.identify(
	p_hashes bytea[], p_idle bigint, p_slack bigint, p_grace bigint, p_actor text, p_address inet,
	OUT session @schema@.sessions, OUT expired boolean, OUT remaining bigint, OUT token_age bigint,
	OUT replaced boolean, OUT in_grace boolean, OUT in_force json)
LANGUAGE plpgsql AS $$
DECLARE
	moment timestamptz := clock_timestamp();
	pushed timestamptz := moment + @schema@.micros(p_idle);
	hash bytea;
	first_use boolean;
BEGIN
	-- One hash at a time: for an array, the planner would plan every call anew.
	FOREACH hash IN ARRAY coalesce(p_hashes, '{}') LOOP
		SELECT * INTO session FROM @schema@.sessions s WHERE s.token_hash = hash OR s.previous_hash = hash;
		EXIT WHEN FOUND;
	END LOOP;
	IF session.id IS NOT NULL THEN
		p_actor := session.actor_kind || ':' || session.actor_id;
		expired := least(session.idle_until, session.expires_at) <= moment;
		remaining := greatest(@schema@.in_micros(session.expires_at - moment), 0);
		token_age := greatest(@schema@.in_micros(moment - session.issued_at), 0);
		replaced := session.token_hash <> hash;
		first_use := NOT replaced AND session.previous_hash IS NOT NULL AND session.first_used_at IS NULL;
		in_grace := session.previous_hash IS NOT NULL
			AND (session.first_used_at IS NULL OR session.first_used_at + @schema@.micros(p_grace) > moment);
		IF (in_grace OR NOT replaced) AND (first_use OR pushed > session.idle_until + @schema@.micros(p_slack)) THEN
			-- A crash may lose this; the next use writes it again.
			PERFORM set_config('synchronous_commit', 'off', true);
			UPDATE @schema@.sessions s SET
				idle_until = greatest(s.idle_until, pushed),
				first_used_at = coalesce(s.first_used_at, CASE WHEN first_use AND s.token_hash = hash THEN moment END)
			WHERE s.id = session.id AND @schema@.is_live(s);
		END IF;
	END IF;
	SELECT json_agg(@schema@.rule_json(r)) INTO in_force FROM @schema@.rules r
	WHERE (r.kind = 'maintenance' OR r.kind = 'actor' AND r.subject = p_actor OR r.network >>= p_address)
		AND (r.until IS NULL OR r.until > moment);
END $$;

-- is_clear is identify for a caller about whom the gate expects no news.
CREATE FUNCTION @schema@.is_clear(p_hashes bytea[], p_idle bigint, p_slack bigint, p_grace bigint, p_actor text, p_address inet)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
	seen record := @schema@.identify(p_hashes, p_idle, p_slack, p_grace, p_actor, p_address);
BEGIN
	RETURN seen.in_force IS NULL
		AND (p_hashes IS NULL OR ((seen.session).revoked_at IS NULL AND NOT seen.expired AND NOT seen.replaced) IS TRUE);
END $$;

INSERT INTO @schema@.grants VALUES
	('TABLE', 'sessions', '{SELECT,INSERT,UPDATE}'),
	('TABLE', 'rules', '{SELECT}');
INSERT INTO @schema@.grants SELECT 'FUNCTION', f, '{EXECUTE}'
FROM unnest('{micros,in_micros,is_live,rule_json,tenant_block,identify,is_clear}'::name[]) f;
