# Elixir's side of the mailbox benchmark: `elixir mailbox.exs WORKLOAD COUNT` prints its figures.
# The work is in a module, so that it is compiled and not interpreted.
defmodule MailboxBench do
  def run("rates", count) do
    server = spawn(fn -> Process.sleep(:infinity) end)
    {insert, timers} = :timer.tc(fn -> set(server, count, []) end)
    {cancel, _} = :timer.tc(fn -> Enum.each(timers, &Process.cancel_timer/1) end)
    [count / insert, count / cancel]
  end

  def run("bytes", count) do
    server = spawn(fn -> Process.sleep(:infinity) end)
    before = :erlang.memory(:total)
    Enum.each(1..count, &Process.send_after(server, &1, far_delay(&1)))
    :erlang.garbage_collect()
    [(:erlang.memory(:total) - before) / count]
  end

  # Its timers count whole milliseconds, so its deadlines are whole milliseconds too.
  def run("lateness", count) do
    server = Task.async(fn -> collect(count) end)
    start = System.monotonic_time(:millisecond) + 2000

    Enum.each(1..count, fn index ->
      due = start + div(rem(index * 7919, count) * 2000, count)
      Process.send_after(server.pid, due, due, abs: true)
    end)

    [Task.await(server, :infinity)]
  end

  defp far_delay(index), do: 60_000 + rem(index * 7919, 60_000)

  defp set(_server, 0, timers), do: timers

  defp set(server, left, timers),
    do: set(server, left - 1, [Process.send_after(server, left, far_delay(left)) | timers])

  # An atomics array keeps the record off the heap, so that no collection delays a message.
  defp collect(count) do
    Process.flag(:message_queue_data, :off_heap)
    late = :atomics.new(count, [])

    Enum.each(1..count, fn index ->
      receive do
        due -> :atomics.put(late, index, System.monotonic_time(:microsecond) - due * 1000)
      end
    end)

    sorted = 1..count |> Enum.map(&:atomics.get(late, &1)) |> Enum.sort()
    Enum.at(sorted, ceil(count * 0.99) - 1) / 1000
  end
end

[workload, count] = System.argv()
MailboxBench.run(workload, String.to_integer(count)) |> Enum.join(" ") |> IO.puts()
