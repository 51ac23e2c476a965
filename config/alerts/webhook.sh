#!/bin/sh
# Posts each alert, as it is, to a URL. It needs curl.
#
#   [alerts]
#   command = ["/etc/hostling/alerts/webhook.sh"]
#   env_file = "/etc/hostling/webhook.env"   # WEBHOOK_URL=https://...
#
# For a chat service that wants {"text": ...}, put `jq '{text: .summary}' |` before curl.
set -eu
: "${WEBHOOK_URL:?set it to the address to post to}"

# The URL is often the secret, and other users can see a command's arguments.
curl --silent --show-error --fail --output /dev/null --config /dev/fd/3 \
    --header 'Content-Type: application/json' --data-binary @- 3<<END
url = "$WEBHOOK_URL"
END
