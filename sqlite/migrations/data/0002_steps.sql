-- The name of a branch's step is a path, whose parts char(31) separates.

-- Where each branch stopped when its turn was last released. unread marks an effect whose
-- result the code could not decode. until ends a pause, or else is the time of the release.
create table writegate_turn_stops (
    turn     text    not null references writegate_turns (id) on delete cascade,
    step     text    not null,
    state    text    not null,
    reason   text    not null,
    error    text    not null,
    failures integer not null,
    unread   integer not null,
    until    integer not null,
    primary key (turn, step)
) strict, without rowid;

-- Finds an effect by its key. correction is a later confirmation's result, kept in case
-- the first turns out not to decode.
create table writegate_turn_effects (
    turn       text    not null references writegate_turns (id) on delete cascade,
    step       text    not null,
    key        text    not null,
    confirmed  integer not null default 0,
    correction text,
    primary key (turn, step)
) strict, without rowid;
create index writegate_turn_effects_key on writegate_turn_effects (key);

-- Finished turns are too many to read under the write lock.
insert into writegate_turn_effects (turn, step, key)
select s.turn, s.name, s.key from writegate_turns t indexed by writegate_turns_state cross join writegate_turn_steps s on s.turn = t.id
where t.state in ('pending', 'running', 'waiting', 'in_doubt', 'parked') and s.kind = 'effect';

-- These are triggers, so that they also work for a process of the first release.
create trigger writegate_effect_added after insert on writegate_turn_steps when new.kind = 'effect' begin
    insert into writegate_turn_effects (turn, step, key) values (new.turn, new.name, new.key);
end;

-- A signal reaches the branches that wait under its name, or whose path it spells. Their
-- rows hold its name in key, and no copy of the value.
create trigger writegate_signal_added after insert on writegate_turn_steps
when new.kind = 'await' and new.state = 'done' and instr(new.name, char(31)) = 0 begin
    update writegate_turn_steps set state = 'done', key = new.name, created_at = new.created_at, due_at = new.created_at
    where turn = new.turn and kind = 'await' and state = 'open' and coalesce(due_at > new.created_at, true)
        and (replace(name, char(31), '/') = new.name or substr(name, -length(new.name) - 1) = char(31) || new.name);
    update writegate_turns set state = 'pending', lane = 'ready', due_at = new.created_at, error = ''
    where id = new.turn and changes() > 0 and (state in ('waiting', 'in_doubt') or lane = 'timer');
end;
create trigger writegate_signal_came after update of state on writegate_turn_steps
when new.kind = 'await' and new.state = 'done' and instr(new.name, char(31)) = 0 begin
    update writegate_turn_steps set state = 'done', key = new.name, created_at = new.created_at, due_at = new.created_at
    where turn = new.turn and kind = 'await' and state = 'open' and coalesce(due_at > new.created_at, true)
        and (replace(name, char(31), '/') = new.name or substr(name, -length(new.name) - 1) = char(31) || new.name);
    update writegate_turns set state = 'pending', lane = 'ready', due_at = new.created_at, error = ''
    where id = new.turn and changes() > 0 and (state in ('waiting', 'in_doubt') or lane = 'timer');
end;
