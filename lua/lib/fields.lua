-- The fields that hold a step. Formatting an integer is several times quicker than `..`, which prints a float.

local function step_field(id)
  return ('step:%d'):format(id)
end

local function input_field(id)
  return ('input:%d'):format(id)
end

local function wait_field(step_id, number)
  return ('wait:%d:%d'):format(step_id, number)
end
