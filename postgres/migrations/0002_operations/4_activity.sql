-- Sums of the audit rows up to activity_position, for the operator's charts. step and start
-- are in seconds. The tenant '' has the sums over all tenants.
CREATE TABLE @schema@.activity (
	step    bigint NOT NULL,
	start   bigint NOT NULL,
	tenant  text COLLATE "C" NOT NULL,
	action  text COLLATE "C" NOT NULL,
	outcome text COLLATE "C" NOT NULL,
	code    text COLLATE "C" NOT NULL,
	n       bigint NOT NULL,
	PRIMARY KEY (step, start, tenant, action, outcome, code)
) WITH (fillfactor = 80);

-- The sum of a tenant's rows in activity, for each length of step.
CREATE TABLE @schema@.activity_totals (
	step   bigint NOT NULL,
	tenant text COLLATE "C" NOT NULL,
	n      bigint NOT NULL,
	PRIMARY KEY (step, tenant)
) WITH (fillfactor = 70);

-- Its one row has the highest id of an audit row that was counted. Whoever changes the sums locks it first.
CREATE TABLE @schema@.activity_position (
	only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
	counted  bigint NOT NULL
);
INSERT INTO @schema@.activity_position (counted) VALUES (0);

-- Ids below the position that had no row when it passed them. One may still get a row from
-- writers, the virtual transactions that were writing audit rows then.
CREATE TABLE @schema@.activity_gaps (
	first_id bigint NOT NULL,
	last_id  bigint NOT NULL,
	writers  text[] NOT NULL,
	PRIMARY KEY (first_id, last_id)
);

PERFORM @schema@.isolate(format('@schema@.%I', t)::regclass, 'tenant = @schema@.current_tenant()')
FROM unnest('{activity,activity_totals}'::name[]) t;

INSERT INTO @schema@.grants SELECT 'TABLE', t, '{}' FROM unnest('{activity,activity_totals,activity_position,activity_gaps}'::name[]) t;
