--[[ One round of one host. store.py declares the messages, which are MessagePack.

A host *holds* part of each key's limit: the greater of its lease and what it has spent. One that has said nothing of
a key holds the equal share. A host lowers its lease before it reports the lower hold, and this script raises a hold
only to what the others leave. So the holds add up to the limit or less, whatever messages are lost or late.

A host is *active* while it is heard from, then *silent*, and then forgotten. A silent one may still be serving, under
its leases for LEASE_MS and under the equal share after that. What any host has spent counts for a whole period.

An *epoch* begins whenever the store may have missed something: it is empty, it is older than what a host has seen of
it, or nobody has been heard for a while. Hosts then report every key again, and get no answers until they have had time
to. They also say how many they were, and those that do not turn up count as silent.

Hosts may differ in a key's limit, as during a deploy. The last that a worker has asked under counts.

All times are the store's own, in milliseconds.
]]
local FLEET, KEYS_IN_PLAY, CHANGES = KEYS[1], KEYS[2], KEYS[3] -- CHANGES has each key, by its last change's number
local SILENT_MS, FORGOTTEN_MS = 2000, 60000
local GATHERING_MS, LONGEST_GATHERING_MS = 1000, 10000
local KEPT_MS = 3600000 -- beyond the longest period
local IN_PLAY, QUIET, OVER = 0, 1, 2
local HOLD, USED, DEMAND, AT, FREE_AT, RESET = 1, 2, 3, 4, 5, 6 -- a host's entry for a key

local LEASE_MS, FADING_MS, QUIET_PART, MOST_NEWS = unpack(cmsgpack.unpack(ARGV[1]))
local me, epoch, cursor, hosts_known, is_behind, is_leaving, reports = unpack(cmsgpack.unpack(ARGV[2]))
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local stored = redis.call('GET', FLEET)
local fleet = stored and cmsgpack.unpack(stored) or {heard = {}, change = 0, period = 0}
if not stored or math.abs(now - fleet.at) > SILENT_MS or (epoch == fleet.epoch and cursor > fleet.change) then
    fleet.epoch, fleet.gathers_until, fleet.expected = now, now + GATHERING_MS, 0
end
fleet.at = now

local is_stranger = epoch ~= fleet.epoch or now - (fleet.heard[me] or 0) > SILENT_MS
if is_stranger then cursor = 0 end
if now - fleet.epoch > FORGOTTEN_MS then
    fleet.expected = 0
elseif epoch ~= fleet.epoch then
    fleet.expected = math.max(fleet.expected, hosts_known)
end
local is_gathering = now < fleet.gathers_until
if is_gathering and (is_behind or is_stranger) then
    fleet.gathers_until = math.min(now + GATHERING_MS, fleet.epoch + LONGEST_GATHERING_MS)
end

fleet.heard[me] = now
local members, active = 0, 0
for host, heard in pairs(fleet.heard) do
    if now - heard > FORGOTTEN_MS then
        fleet.heard[host] = nil
    else
        members = members + 1
        if now - heard <= SILENT_MS then active = active + 1 end
    end
end
local hosts = math.max(members, fleet.expected)

local function faded(entry)
    return entry[DEMAND] * math.exp(math.min(entry[AT] - now, 0) / FADING_MS)
end

-- What the other hosts have of a key. Entries that no longer count are taken out.
local function survey(entries, share, period)
    local missing = (hosts - members) * share
    local others = {held = missing, reserved = missing, busy = 0, used = 0, demand = 0, most_held = 0, most_used = 0}
    for host in pairs(fleet.heard) do
        if host ~= me and not entries[host] then
            others.held = others.held + share
            if now - fleet.heard[host] > SILENT_MS then others.reserved = others.reserved + share end
        end
    end
    for host, entry in pairs(entries) do
        if host ~= me then
            local heard, hold, used, free_at = fleet.heard[host], entry[HOLD], entry[USED], entry[FREE_AT]
            local has_expired = now > entry[AT] + period
            if heard and now - heard <= SILENT_MS then
                others.busy, others.demand = others.busy + used, others.demand + faded(entry)
            else
                used, free_at = has_expired and 0 or used, entry[AT] + period
                if heard then
                    hold = now > heard + LEASE_MS + period and share or math.max(hold, share)
                else
                    hold = used
                    if used == 0 then entries[host] = nil end
                end
                others.reserved = others.reserved + hold
            end
            others.held, others.used = others.held + hold, others.used + used
            others.most_held, others.most_used = math.max(others.most_held, hold), math.max(others.most_used, used)
            if used > 0 then others.free_at = math.min(others.free_at or free_at, free_at) end
            others.owe_a_reset = others.owe_a_reset or (entry[RESET] > 0 and not has_expired)
        end
    end
    return others
end

-- Each other host is told until it confirms this number.
local function reset_elsewhere(entries, share)
    for _, entry in pairs(entries) do entry[USED] = 0 end
    for host in pairs(fleet.heard) do
        if host ~= me then
            entries[host] = {entries[host] and entries[host][HOLD] or share, 0, 0, now, now, fleet.change + 1}
        end
    end
end

local answers = {}

local function settle(name, report)
    local packed = redis.call('HGET', KEYS_IN_PLAY, name)
    local limit, entries = 0, {}
    if packed then limit, entries = cmsgpack.unpack(packed) end
    local _, limit_here, is_new_limit, hold, wanted, used, demand, free_in, was_reset, confirmed_reset = unpack(report or {})
    local is_news = report and (not packed or (is_new_limit and limit_here ~= limit))
    if is_news then limit = limit_here end
    local share, period = math.ceil(limit / hosts), string.match(name, '%d+$') * 1000
    local mine, others = entries[me] or {share, 0, 0, now, now, 0}, nil
    if report then
        if was_reset then reset_elsewhere(entries, share) end
        others = survey(entries, share, period)
        if not is_gathering then hold = math.max(hold, math.min(wanted, limit - others.held)) end
        local reset = mine[RESET] ~= confirmed_reset and mine[RESET] or 0
        if reset > 0 then used = 0 end
        is_news = is_news or was_reset or hold ~= mine[HOLD] or used ~= mine[USED] or demand > faded(mine) + 0.5
        mine = {hold, used, demand, now, now + free_in, reset}
        entries[me] = mine
    else
        others = survey(entries, share, period)
    end

    local state = IN_PLAY
    if not is_gathering and math.max(others.most_used, mine[USED]) <= share / QUIET_PART then
        local is_level = math.max(others.most_held, mine[HOLD]) <= share
        state = is_level and not others.owe_a_reset and mine[RESET] == 0 and OVER or QUIET
    end
    if state == OVER then
        redis.call('HDEL', KEYS_IN_PLAY, name)
        redis.call('ZREM', CHANGES, name)
    elseif report then
        redis.call('HSET', KEYS_IN_PLAY, name, cmsgpack.pack(limit, entries))
        fleet.period = math.max(fleet.period, period)
        if is_news then
            fleet.change = fleet.change + 1
            redis.call('ZADD', CHANGES, fleet.change, name)
        end
    end
    if not is_gathering then
        answers[#answers + 1] = {
            name, limit, state, mine[HOLD], mine[RESET], others.held, others.reserved, others.busy, others.used,
            others.demand, math.max((others.free_at or now) - now, 0),
        }
    end
end

local news = {}
if not is_gathering and not is_leaving then
    news = redis.call('ZRANGEBYSCORE', CHANGES, cursor + 1, '+inf', 'WITHSCORES', 'LIMIT', 0, MOST_NEWS)
end
local reported = {}
for _, report in ipairs(reports) do
    reported[report[1]] = true
    settle(report[1], report)
end
for at = 1, #news, 2 do
    if not reported[news[at]] then settle(news[at]) end
end
local has_more = #news == 2 * MOST_NEWS
if not is_gathering then cursor = has_more and tonumber(news[#news]) or fleet.change end

if is_leaving then fleet.heard[me], fleet.expected = nil, math.max(fleet.expected - 1, 0) end
redis.call('SET', FLEET, cmsgpack.pack(fleet))
for _, key in ipairs(KEYS) do redis.call('PEXPIRE', key, fleet.period + KEPT_MS) end
return cmsgpack.pack({fleet.epoch, cursor, has_more, is_stranger, hosts, active, answers})
