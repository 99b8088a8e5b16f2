# For "Create an app from a manifest" in Slack.
display_information:
  name: rewarm
  description: Starts coding sessions, and brings back their pull requests
  background_color: "#9a3412"
features:
  app_home:
    messages_tab_enabled: true
    messages_tab_read_only_enabled: false
  bot_user:
    display_name: rewarm
    always_online: true
oauth_config:
  scopes:
    bot:
      - app_mentions:read
      - chat:write
      # A thread's replies, and alerts, in the channels that it is invited to.
      - channels:history
      - groups:history
      - im:history
      # A channel's name and topic, which may say what its repository is.
      - channels:read
      - groups:read
      # Screenshots and snippets.
      - files:read
settings:
  # To have Slack call the daemon instead, make this false and fill in request_url.
  socket_mode_enabled: true
  event_subscriptions:
    # request_url: https://rewarm.example.com/hooks/slack
    bot_events:
      - app_mention
      - message.channels
      - message.groups
      - message.im
