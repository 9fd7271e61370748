"""From a query to a change set: describing it, staging its rows and finding what is gone."""
