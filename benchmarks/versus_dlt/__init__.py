"""Loading from another database, beside dlt and `psql | psql`."""
