"""The wide tables of an invoicing application, and questions with their SQL. The questions are model-labelled."""

_STAMPS = "created_at timestamp NOT NULL, updated_at timestamp NOT NULL"
_ADDRESS = "address_line1 varchar, address_line2 varchar, zipcode varchar, city varchar, state varchar, country varchar"
_CENTS = "bigint NOT NULL DEFAULT 0"
_TABLES = {
    "organizations": f"""id uuid PRIMARY KEY, api_key varchar, webhook_url varchar, vat_rate float NOT NULL DEFAULT 0,
        {_ADDRESS}, email varchar, name varchar NOT NULL, legal_name varchar, invoice_footer text,
        invoice_grace_period integer NOT NULL DEFAULT 0, timezone varchar NOT NULL DEFAULT 'UTC',
        default_currency varchar NOT NULL DEFAULT 'USD', document_numbering integer, {_STAMPS}""",
    "customers": f"""id uuid PRIMARY KEY, external_id varchar NOT NULL, organization_id uuid REFERENCES organizations,
        {_ADDRESS}, email varchar, url varchar, phone varchar, logo_url varchar, legal_name varchar,
        legal_number varchar, name varchar, vat_rate float, payment_provider varchar, slug varchar,
        sequential_id bigint, currency varchar, invoice_grace_period integer, timezone varchar,
        deleted_at timestamp, document_locale varchar, tax_identification_number varchar, net_payment_term integer,
        payment_provider_code varchar, shipping_address_line1 varchar, shipping_city varchar, shipping_zipcode varchar,
        shipping_country varchar, finalize_zero_amount_invoice integer NOT NULL DEFAULT 0, customer_type varchar,
        skip_invoice_custom_sections boolean NOT NULL DEFAULT false, invoice_template varchar,
        last_dunning_attempt_at timestamp, {_STAMPS}""",
    "invoices": f"""id uuid PRIMARY KEY, {_STAMPS}, issuing_date date, taxes_amount_cents {_CENTS},
        invoice_type integer NOT NULL DEFAULT 0, payment_status integer NOT NULL DEFAULT 0,
        number varchar NOT NULL DEFAULT '', sequential_id integer, file varchar, customer_id uuid REFERENCES customers,
        taxes_rate float NOT NULL DEFAULT 0, status integer NOT NULL DEFAULT 1, timezone varchar,
        payment_attempts integer NOT NULL DEFAULT 0, ready_for_payment_processing boolean NOT NULL DEFAULT true,
        organization_id uuid NOT NULL REFERENCES organizations, version_number integer NOT NULL DEFAULT 4,
        currency varchar, fees_amount_cents {_CENTS}, coupons_amount_cents {_CENTS},
        credit_notes_amount_cents {_CENTS}, prepaid_credit_amount_cents {_CENTS},
        sub_total_excluding_taxes_amount_cents {_CENTS}, total_amount_cents {_CENTS}, total_paid_amount_cents {_CENTS},
        payment_due_date date, net_payment_term integer NOT NULL DEFAULT 0, voided_at timestamp,
        ready_to_be_refreshed boolean NOT NULL DEFAULT false, payment_dispute_lost_at timestamp,
        skip_charges boolean NOT NULL DEFAULT false, payment_overdue boolean DEFAULT false, tax_status varchar""",
    "plans": f"""id uuid PRIMARY KEY, organization_id uuid REFERENCES organizations, {_STAMPS},
        billing_interval integer, description varchar, name varchar NOT NULL, code varchar NOT NULL,
        amount_cents bigint NOT NULL,
        amount_currency varchar NOT NULL, trial_period float, pay_in_advance boolean, bill_charges_monthly boolean,
        parent_id uuid, deleted_at timestamp, pending_deletion boolean, invoice_display_name varchar""",
    "subscriptions": f"""id uuid PRIMARY KEY, customer_id uuid REFERENCES customers, plan_id uuid REFERENCES plans,
        previous_subscription_id uuid, external_id varchar, billing_time integer, status integer NOT NULL,
        canceled_at timestamp, terminated_at timestamp, started_at timestamp, {_STAMPS}, name varchar,
        subscription_at timestamp, ending_at timestamp, trial_ended_at timestamp""",
}
_INDEXED = {
    "customers": ["organization_id", "deleted_at", "external_id, organization_id", "sequential_id"],
    "invoices": ["customer_id", "organization_id", "issuing_date", "number", "status", "payment_overdue"],
}

SCHEMA = [f"CREATE TABLE {name} ({columns})" for name, columns in _TABLES.items()] + [
    f"CREATE INDEX index_{table}_on_{columns.replace(', ', '_and_')} ON {table} ({columns})"
    for table, every in _INDEXED.items()
    for columns in every
]

_BILLED = "FROM customers c JOIN invoices i ON i.customer_id = c.id WHERE c.deleted_at IS NULL"
_SUBSCRIBED = "FROM subscriptions s JOIN plans p ON p.id = s.plan_id WHERE p.deleted_at IS NULL"
QUESTIONS = {
    "which customers have unpaid invoices": f"SELECT c.name, i.total_amount_cents {_BILLED} AND i.payment_status = 0",
    "how much did we invoice each month": "SELECT issuing_date, currency, total_amount_cents, status FROM invoices",
    "our ten biggest customers by invoices": f"SELECT c.name, i.total_amount_cents, i.currency {_BILLED}",
    "overdue invoices of customers in Berlin": f"SELECT i.number, c.name, c.city, i.payment_overdue {_BILLED}",
    "which customers have a grace period": "SELECT name, invoice_grace_period, deleted_at FROM customers",
    "new customers this year by country": "SELECT country, created_at, deleted_at FROM customers",
    "taxes on last year's invoices": "SELECT taxes_amount_cents, currency, issuing_date, status FROM invoices",
    "which plans have the most active subscriptions": f"SELECT p.name, s.status {_SUBSCRIBED}",
    "recurring revenue by plan": f"SELECT p.name, p.amount_cents, p.billing_interval, s.status {_SUBSCRIBED}",
    "subscriptions canceled last week, with their plans": f"SELECT p.name, s.canceled_at {_SUBSCRIBED}",
}
