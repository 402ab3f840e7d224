"""Why a class is slow, now or at a past time, from the record. Plans and `setpoint why` name the same causes."""
