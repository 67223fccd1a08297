-- What a turn has beyond its row. Most turns have no row here.
--
-- A turn that has failed or was cancelled is aborting until its step has stopped and its
-- OnAbort has run. It stays unfinished meanwhile, and its version is negated, so that only
-- a process which has that OnAbort claims it. A cancelled run's claim gets a '-' in front.
create table writegate_turn_links (
    turn          text    not null primary key references writegate_turns (id) on delete cascade,
    priority      integer not null default 0,
    has_on_abort  integer not null default 0,
    conversation  text,
    -- A message came while the turn was running, and so woke nobody.
    missed_wake   integer not null default 0,
    parent        text,
    -- JSON arrays: each ancestor's order key, and the parent's steps that join this turn.
    ancestor_keys text    not null default '[]',
    joins         text    not null default '[]',
    -- How Run ended, once the turn has begun to abort.
    ending        text,
    ended_at      integer,
    step          text,
    error         text,
    result        text
) strict;
create index writegate_turn_links_parent on writegate_turn_links (parent) where parent is not null;

-- A row exists while a key has an unfinished turn. listening says that a Receive has found
-- no message, so the next must wake the turn.
create table writegate_conversations (
    tenant    text    not null,
    name      text    not null,
    key       text    not null,
    turn      text    not null unique,
    listening integer not null default 0,
    primary key (tenant, name, key)
) strict, without rowid;

-- The unread messages, each with the turn that it may come to start.
create table writegate_conversation_messages (
    seq          integer primary key autoincrement,
    tenant       text    not null,
    name         text    not null,
    key          text    not null,
    id           text    not null,
    version      integer not null,
    has_on_abort integer not null,
    keep         integer not null,
    created_at   integer not null,
    trace        text    not null,
    input        text    not null
) strict;
create index writegate_conversation_messages_key on writegate_conversation_messages (tenant, name, key);

-- The rest are triggers, so that they also work for a process of the first release. That
-- ends a turn with two statements: one sets state, and the next finished_at.

-- A ready turn's due_at is 30 days earlier for each step of priority, so that the index of
-- ready turns serves priorities too. One that was behind its order key has that still.
create trigger writegate_turn_readied after update of lane on writegate_turns
when new.lane = 'ready' and (old.lane = 'timer' or new.due_at is not old.due_at) begin
    update writegate_turns set due_at = due_at - l.priority * 2592000000000
    from writegate_turn_links l where seq = new.seq and l.turn = new.id and l.priority <> 0;
end;

-- A turn begins to abort if its step is still running, or it has an OnAbort and has run.
create trigger writegate_turn_stopped after update of state on writegate_turns
when new.state in ('failed', 'cancelled') and old.finished_at is null and old.version > 0 and exists (
    select 1 from writegate_turn_links where turn = new.id and (has_on_abort and new.runs > 0 or old.state = 'running' and new.state = 'cancelled'))
begin
    update writegate_turn_links set ending = new.state, ended_at = cast(unixepoch('subsec') * 1e6 as integer),
        step = new.step, error = new.error, result = new.result where turn = new.id;
    delete from writegate_turn_stops where turn = new.id;
    update writegate_turns set version = -version, step = '', error = '', result = '', failures = 0, crashes = 0,
        state = iif(stopping, 'running', 'pending'), claim = iif(stopping, '-' || old.claim, null),
        lane = iif(stopping, null, 'ready'), due_at = iif(stopping, null, cast(unixepoch('subsec') * 1e6 as integer))
    from (select old.state = 'running' and new.state = 'cancelled' as stopping) where seq = new.seq;
end;
create trigger writegate_turn_still_aborting before update of finished_at on writegate_turns
when new.finished_at is not null and new.version < 0 begin
    select raise(ignore);
end;
create trigger writegate_abort_kept before update of state on writegate_turns
when new.state = 'cancelled' and new.version < 0 begin
    select raise(abort, 'writegate: the turn has been cancelled or has failed already');
end;

-- A trigger does not fire itself, so this one reaches all descendants at once.
create trigger writegate_parent_stopped after update of state on writegate_turns
when new.state in ('failed', 'cancelled') and old.finished_at is null and old.version > 0
    and exists (select 1 from writegate_turn_links where parent = new.id)
begin
    update writegate_turns set state = 'cancelled', lane = null, due_at = null, claim = null, reason = '' where id in (
        with recursive family (member) as (
            select new.id union all
            select l.turn from family cross join writegate_turn_links l on l.parent = member
            cross join writegate_turns t on t.id = l.turn where t.finished_at is null and t.version > 0)
        select member from family where member <> new.id);
    update writegate_turns set holds_key = 0, finished_at = cast(unixepoch('subsec') * 1e6 as integer), expires_at = cast(unixepoch('subsec') * 1e6 as integer) + keep
    where +state = 'cancelled' and finished_at is null and id in (
        with recursive family (member) as (select new.id union all select turn from family cross join writegate_turn_links on parent = member)
        select member from family where member <> new.id);
end;

-- The cancelled run has ended, or its claim has run out.
create trigger writegate_cancelled_run_ended after update of state on writegate_turns
when new.state = 'pending' and substr(old.claim, 1, 1) = '-' begin
    update writegate_turns set lane = 'ready', due_at = cast(unixepoch('subsec') * 1e6 as integer), crashes = 0 where seq = new.seq;
    update writegate_turns set version = -version, state = l.ending, step = l.step, error = l.error, lane = null, due_at = null, holds_key = 0,
        finished_at = cast(unixepoch('subsec') * 1e6 as integer), expires_at = cast(unixepoch('subsec') * 1e6 as integer) + keep
    from writegate_turn_links l where seq = new.seq and l.turn = new.id and not l.has_on_abort;
end;

create trigger writegate_turn_finished after update of finished_at on writegate_turns
when new.finished_at is not null and old.finished_at is null and exists (select 1 from writegate_turn_links where turn = new.id) begin
    update writegate_turns set lane = 'ready' where lane = 'behind' and seq = (
        select min(seq) from writegate_turns where tenant = new.tenant and order_key = new.order_key and finished_at is null);

    -- A child is kept until its parent has finished.
    update writegate_turns set expires_at = null where seq = new.seq and exists (
        select 1 from writegate_turns where id = (select parent from writegate_turn_links where turn = new.id) and finished_at is null);
    update writegate_turns set expires_at = new.finished_at + keep
    where finished_at is not null and id in (select turn from writegate_turn_links where parent = new.id);

    update writegate_turn_steps set state = iif(new.state = 'done', 'done', 'failed'), result = new.result, due_at = new.finished_at,
        error = case new.state when 'done' then '' when 'failed' then 'the child has failed: ' || new.error else 'the child was cancelled' end
    where turn = (select parent from writegate_turn_links where turn = new.id) and state = 'open'
        and name in (select value from json_each((select joins from writegate_turn_links where turn = new.id)));
    update writegate_turns set state = 'pending', lane = 'ready', due_at = new.finished_at, error = ''
    where id = (select parent from writegate_turn_links where turn = new.id) and changes() > 0 and (+state in ('waiting', 'in_doubt') or +lane = 'timer');
end;

-- The oldest unread message starts the next turn. One from older code does not take the
-- conversation back to its version.
create trigger writegate_conversation_passed after update of finished_at on writegate_turns
when new.finished_at is not null and exists (select 1 from writegate_conversations where turn = new.id) begin
    insert into writegate_turns (id, tenant, name, version, input, keep, created_at, due_at, lane, trace)
    select m.id, m.tenant, m.name, max(m.version, new.version), m.input, m.keep, new.finished_at, new.finished_at, 'ready', m.trace
    from writegate_conversations c cross join writegate_conversation_messages m using (tenant, name, key) where c.turn = new.id order by m.seq limit 1;
    insert into writegate_turn_links (turn, conversation, has_on_abort)
    select m.id, m.key, iif(m.version < new.version, (select has_on_abort from writegate_turn_links where turn = new.id), m.has_on_abort)
    from writegate_conversations c cross join writegate_conversation_messages m using (tenant, name, key) where c.turn = new.id order by m.seq limit 1;
    update writegate_conversations set listening = 0, turn = coalesce((select id from writegate_conversation_messages m
        where m.tenant = new.tenant and m.name = new.name and m.key = writegate_conversations.key order by seq limit 1), turn) where turn = new.id;
    delete from writegate_conversations where turn = new.id;
    delete from writegate_conversation_messages where seq = (select min(seq) from writegate_conversation_messages
        where tenant = new.tenant and name = new.name and key = (select conversation from writegate_turn_links where turn = new.id));
end;

-- A failed turn is retried. The insert fails if its conversation has another turn by now.
create trigger writegate_turn_retried after update of finished_at on writegate_turns
when new.finished_at is null and old.finished_at is not null and new.version > 0 begin
    select raise(abort, 'writegate: a turn whose OnAbort has begun cannot run again') from writegate_turn_links where turn = new.id and ending is not null;
    insert into writegate_conversations (tenant, name, key, turn)
    select new.tenant, new.name, conversation, turn from writegate_turn_links where turn = new.id and conversation is not null;
    update writegate_turns set expires_at = null where id in (select turn from writegate_turn_links where parent = new.id);
end;
