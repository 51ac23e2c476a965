#!/bin/sh
# Mails each alert. It needs jq, and sendmail or a SENDMAIL that reads a whole message.
#
#   [alerts]
#   command = ["/etc/hostling/alerts/mail.sh"]
#   env.MAILTO = "ops@example.com"
set -eu
: "${MAILTO:?set it to the address to write to}"

message=$(jq --raw-output '
    "To: \(env.MAILTO)",
    "Subject: \(.summary | gsub("[[:cntrl:]]"; " "))",
    "MIME-Version: 1.0",
    "Content-Type: text/plain; charset=utf-8",
    "",
    "\(.summary), on \(.node) at \(.at).",
    (.error // empty | "", .),
    (.output // empty | "", .),
    (select(.dropped > 0) | "", "\(.dropped) other alerts could not be sent; see the log.")
')
printf '%s\n' "$message" | ${SENDMAIL:-/usr/sbin/sendmail -t -i}
