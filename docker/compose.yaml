# A sidecar for the project in $WORKSPACE, a broker, a FoundationDB cluster and the history server.
# docs/operating.md says how to start it. Ports are published on loopback only.
name: knockon

x-knockon: &knockon
  image: knockon
  build:
    context: ..
    dockerfile: docker/Dockerfile
    args:
      FDB_VERSION: ${FDB_VERSION:-7.3.79}
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  configs:
    - source: cluster
      target: /etc/foundationdb/fdb.cluster

x-settings: &settings
  KNOCKON_TOKEN: ${KNOCKON_TOKEN:?Set KNOCKON_TOKEN to a long random text}
  KNOCKON_READ_TOKEN: ${KNOCKON_READ_TOKEN:?Set KNOCKON_READ_TOKEN to another}
  KNOCKON_HTTP: 0.0.0.0:8750
  KNOCKON_HTTP_HOSTS: sidecar,history
  KNOCKON_FDB: /etc/foundationdb/fdb.cluster

services:
  sidecar:
    <<: *knockon
    command: [start, --foreground]
    # The owner of the project's files, since an undo writes to them.
    user: ${WORKSPACE_OWNER:-10001}
    environment:
      <<: *settings
      HOME: /state
      KNOCKON_NAME: ${KNOCKON_NAME:-workspace}
      KNOCKON_MQTT: mqtt://mosquitto:1883
    volumes:
      - ${WORKSPACE:?Set WORKSPACE to the project's folder}:/workspace
      - state:/state
    ports: ["127.0.0.1:8751:8750"]

  history:
    <<: *knockon
    command: [serve]
    environment: *settings
    ports: ["127.0.0.1:8750:8750"]
    depends_on:
      fdb-init:
        condition: service_completed_successfully

  mosquitto:
    image: eclipse-mosquitto:2
    restart: unless-stopped
    volumes:
      - ./mosquitto.conf:/mosquitto/config/mosquitto.conf:ro
      - broker:/mosquitto/data
    ports: ["127.0.0.1:1883:1883"]

  fdb:
    image: foundationdb/foundationdb:${FDB_VERSION:-7.3.79}
    restart: unless-stopped
    environment:
      FDB_NETWORKING_MODE: container
      FDB_CLUSTER_FILE_CONTENTS: &cluster knockon:knockon@172.28.75.10:4500
    volumes: ["fdb:/var/fdb/data"]
    networks:
      default:
        # Fixed, since the cluster file names it.
        ipv4_address: 172.28.75.10

  fdb-init:
    image: foundationdb/foundationdb:${FDB_VERSION:-7.3.79}
    depends_on: [fdb]
    restart: on-failure
    entrypoint: [sh, /create-database.sh]
    environment:
      FDB_CLUSTER_FILE_CONTENTS: *cluster
    volumes: ["./create-database.sh:/create-database.sh:ro"]

configs:
  cluster:
    content: *cluster

networks:
  default:
    ipam:
      config:
        - subnet: 172.28.75.0/24
          ip_range: 172.28.75.128/25

volumes:
  state:
  broker:
  fdb:
