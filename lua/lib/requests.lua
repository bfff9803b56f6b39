-- The effects that a step has asked approval for or waited on: a linked list, a field for each. When the step goes,
-- each gets a timer that withdraws it, since an effect under a business key is in another slot. The reply names those
-- timers, so that the caller need not wait for a sweep.
--#include changes
--#include timers

local WITHDRAW_AFTER = 5000

local function request_field(step_id, address)
  return 'request:' .. step_id .. ':' .. address
end

local function is_in_task(address)
  return address:find('@', 1, true)
end

local function add_request(step, address)
  if not get(K.work, request_field(step.id, address)) then
    local request = { id = step.id, role = step.role, address = address, next = step.replay.request }
    put(K.work, request_field(step.id, address), request)
    step.replay.request = address
  end
end

local function withdraw(step, address)
  local timer = withdrawal_timer(address:match('^%x+'), is_in_task(address), step.id, step.role)
  set_timer(timer, now() + WITHDRAW_AFTER)
  name_to_wake(timer)
end

-- A step that is ended while it runs may have a request on its way, which arrives after the withdrawal. Its worker then
-- takes that back, unless it dies. So each gets a second timer, left to a sweep; a leading zero keeps the two apart.
local function withdraw_again_later(step)
  local address = step.running and step.replay.request
  while address do
    if not is_in_task(address) then
      set_timer(withdrawal_timer(address, false, '0' .. step.id, step.role), now() + WITHDRAW_AFTER)
    end
    address = (get(K.work, request_field(step.id, address)) or {}).next
  end
end

-- With `keep_own`, those in its own task stay: nobody else can use them, and a redrive will.
local function withdraw_requests(step, keep_own)
  local addresses, address = {}, step.replay.request
  while address do
    local request = get(K.work, request_field(step.id, address))
    put(K.work, request_field(step.id, address), false)
    addresses[address], address = true, request and request.next
  end
  step.replay.request = nil
  for each in pairs(addresses) do
    if keep_own and is_in_task(each) then add_request(step, each) else withdraw(step, each) end
  end
end
