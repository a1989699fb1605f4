envs:
  HOST:
  PORT:
  GREETING:

run: |
  mkdir -p ~/site && cd ~/site
  echo "$GREETING" > index.html
  python3 -m http.server "$PORT" --bind "$HOST"
