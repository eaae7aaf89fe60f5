-- A wrk script that POSTs to objects whose names are indices, and prints a summary as JSON.
-- Arguments: the path template, the file of the body template, the distribution (`uniform`, `skewed` or
-- `sequential`), the object count, and the first object index for `sequential`.
-- `{name}` in the path expands to the object's index, and `{other}` in the body to the next index.

local MAX_CACHED_REQUESTS = 10000

local path_template, body_template, distribution, object_count, first_index
local cached_requests = {}
local request_count = 0

local function format_request(index)
  local path = path_template:gsub("{name}", index)
  local body = body_template:gsub("{other}", (index + 1) % object_count)
  return wrk.format("POST", path, nil, body)
end

function init(args)
  path_template = args[1]
  body_template = io.open(args[2]):read("*a")
  distribution = args[3]
  object_count = tonumber(args[4])
  first_index = tonumber(args[5])
  math.randomseed(os.time())
  if object_count <= MAX_CACHED_REQUESTS then
    for index = 0, object_count - 1 do
      cached_requests[index] = format_request(index)
    end
  end
end

function request()
  request_count = request_count + 1
  if distribution == "sequential" then
    return format_request(first_index + request_count - 1)
  end
  local index
  if distribution == "skewed" then
    -- Log-uniform: each order of magnitude of indices receives the same fraction of the calls.
    index = math.floor((object_count + 1) ^ math.random()) - 1
  else
    index = math.random(object_count) - 1
  end
  return cached_requests[index] or format_request(index)
end

function done(summary, latency)
  local errors = summary.errors
  io.write(string.format(
    '{"reply_count":%d,"failure_count":%d,"duration_micros":%d,"p50_micros":%d,"p99_micros":%d}\n',
    summary.requests,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout,
    summary.duration, latency:percentile(50), latency:percentile(99)))
end
