# A director, three sites and JupyterLab: docker compose up, then open the link that Jupyter prints.
# Each service has a state volume of its own, and sees only its own invitation.
name: legation

x-common: &common
  build: .  # no image name: services that build one tag at once collide
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

# Docker's default profiles forbid the namespaces and the /proc that bubblewrap makes for a task's sandbox.
x-envoy: &envoy
  <<: *common
  security_opt: ["no-new-privileges:true", "seccomp=unconfined", "apparmor=unconfined", "systempaths=unconfined"]

x-health: &health
  interval: 10s
  timeout: 15s
  retries: 3
  start_period: 30s

x-after-director: &after-director
  director: {condition: service_healthy}

services:
  director:
    <<: *common
    command: >-
      legation director start --listen 0.0.0.0:50051 --advertise director:50051
      --invite site:lima:invitations/lima/invitation
      --invite site:oslo:invitations/oslo/invitation
      --invite site:pune:invitations/pune/invitation
      --invite user:researcher:invitations/researcher/invitation
    volumes:
      - director-state:/legation/state
      - lima-invitation:/legation/invitations/lima
      - oslo-invitation:/legation/invitations/oslo
      - pune-invitation:/legation/invitations/pune
      - researcher-invitation:/legation/invitations/researcher
    healthcheck:
      <<: *health
      test: [CMD, legation, doctor, --no-sites]

  lima:
    <<: *envoy
    command: legation envoy start -n lima -sc configs/lima.yaml --invite invitations/lima/invitation
    volumes:
      - lima-state:/legation/state
      - lima-invitation:/legation/invitations/lima:ro
    depends_on: *after-director
    healthcheck:
      <<: *health
      test: [CMD, legation, doctor, -n, lima]

  oslo:
    <<: *envoy
    command: legation envoy start -n oslo -sc configs/oslo.yaml --invite invitations/oslo/invitation
    volumes:
      - oslo-state:/legation/state
      - oslo-invitation:/legation/invitations/oslo:ro
    depends_on: *after-director
    healthcheck:
      <<: *health
      test: [CMD, legation, doctor, -n, oslo]

  pune:
    <<: *envoy
    command: legation envoy start -n pune -sc configs/pune.yaml --invite invitations/pune/invitation
    volumes:
      - pune-state:/legation/state
      - pune-invitation:/legation/invitations/pune:ro
    depends_on: *after-director
    healthcheck:
      <<: *health
      test: [CMD, legation, doctor, -n, pune]

  jupyter:
    <<: *common
    # Jupyter makes a new token at each start, and prints it.
    command: >-
      sh -c "legation join invitations/researcher/invitation &&
      exec jupyter lab --ip 0.0.0.0 --port 8888 --no-browser notebooks"
    environment:
      LEGATION_EXAMPLES_JOIN: "1"
    ports: ["127.0.0.1:8888:8888"]
    volumes:
      - researcher-state:/legation/state
      - researcher-invitation:/legation/invitations/researcher:ro
      - notebooks:/legation/notebooks
    depends_on: *after-director
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8888/api')"]

volumes:
  director-state:
  lima-state:
  lima-invitation:
  oslo-state:
  oslo-invitation:
  pune-state:
  pune-invitation:
  researcher-state:
  researcher-invitation:
  notebooks:
