"""The servers that client libraries speak to, by the libraries' import and package names."""

_LIBRARIES = {
    "PostgreSQL": "psycopg psycopg2 psycopg-binary psycopg2-binary asyncpg pg8000 pg postgres",
    "MySQL": "pymysql mysqldb mysqlclient aiomysql asyncmy mysql mysql2 mysql-connector-python",
    "MariaDB": "mariadb",
    "SQL Server": "pymssql mssql tedious",
    "Oracle": "oracledb cx-oracle",
    "MongoDB": "pymongo motor mongoengine beanie mongodb mongoose",
    "Redis": "redis aioredis django-redis valkey ioredis rq arq bull bullmq",
    "Memcached": "pymemcache pylibmc memcache memcached",
    "Cassandra": "cassandra cassandra-driver",
    "Neo4j": "neo4j neo4j-driver",
    "Elasticsearch": "elasticsearch @elastic/elasticsearch",
    "OpenSearch": "opensearchpy opensearch-py @opensearch-project/opensearch",
    "ClickHouse": "clickhouse-driver clickhouse-connect @clickhouse/client",
    "InfluxDB": "influxdb influxdb-client",
    "FoundationDB": "fdb foundationdb",
    "Kafka": "kafka kafka-python aiokafka confluent-kafka kafkajs",
    "RabbitMQ": "pika aio-pika amqp amqplib",
    "NATS": "nats nats-py",
    "MQTT": "paho paho-mqtt aiomqtt mqtt",
    "a task broker": "celery kombu dramatiq",
}
_SERVERS = {name: server for server, names in _LIBRARIES.items() for name in names.split()}


def server_of(library: str) -> str:
    """Empty for any other library."""
    return _SERVERS.get(library.lower().replace("_", "-"), "")
