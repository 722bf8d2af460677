# A Sidekiq job that reports each of its runs to test/backlog/sidekiq.ts, and waits for leave to go on.
require 'sidekiq'
require 'socket'

Sidekiq.logger.level = Logger::WARN

class Report
  include Sidekiq::Worker

  def perform(number, _text)
    socket = Thread.current[:reports] ||= TCPSocket.new('127.0.0.1', Integer(ENV.fetch('REPORT_PORT')))
    socket.write("#{number}\n")
    socket.gets
  end
end

if $PROGRAM_NAME == __FILE__
  (0...Integer(ARGV.fetch(0))).each_slice(1000) do |numbers|
    Sidekiq::Client.push_bulk('class' => Report, 'args' => numbers.map { |number| [number, "user#{number}@example.com"] })
  end
end
