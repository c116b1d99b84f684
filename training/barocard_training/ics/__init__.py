"""ICS*: Billiet, Van Huffel and Van Belle (2016), interval coded scoring with interactions."""
